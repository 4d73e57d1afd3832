/** What a device image says of itself, whatever its container says. */

import type { ImageFormat } from "../../client/results.js";
import { addon, type Range } from "../system/addon.js";
import { canonicalArch, NVIDIA_TRIPLE, type Target } from "../targets/target.js";
import type { Entry } from "./container.js";
import { Plain } from "./contents.js";
import { cubinSuffix } from "./cubin.js";
import { Machine, readElfHeader, targetOfElf } from "./elf.js";
import { identifyStart } from "./identify.js";
import { readRange } from "./range.js";

/** Enough for the comments that stand before a PTX file's first directive. */
export const START_SIZE = 4096;

export const PTX_FIRST_DIRECTIVE = ".version";
const PTX_COMMENT = /\/\/.*|\/\*[\s\S]*?(\*\/|$)/g;
const PTX_HEADER = /^\s*\.version\s+(\d+)\.(\d+)\s+\.target\s+(sm_\d+[af]?)/;

function ptxHeader(start: Buffer): { arch: string; ptxVersion: number } | undefined {
  if (!start.includes(PTX_FIRST_DIRECTIVE)) return undefined;
  const [, major, minor, arch] = PTX_HEADER.exec(start.toString("utf8", 0, START_SIZE).replace(PTX_COMMENT, " ")) ?? [];
  return arch === undefined ? undefined : { arch, ptxVersion: 10 * Number(major) + Number(minor) };
}

/** Whether these bytes are, or more could make them, the start of PTX. */
export function mayStartPtx(start: Buffer): boolean {
  const code = start.toString().replace(PTX_COMMENT, " ").trimStart();
  return code === "/" || PTX_FIRST_DIRECTIVE.startsWith(code.slice(0, PTX_FIRST_DIRECTIVE.length));
}

export function formatOfStart(start: Buffer): ImageFormat {
  const format = identifyStart(start);
  if (format === "elf") return start[18] === Machine.cuda ? "cubin" : "elf";
  if (format === "bitcode" || format === "spirv") return format;
  if (ptxHeader(start)) return "ptx";
  return start.length > 0 && !start.includes(0) ? "text" : "unknown";
}

export function formatOf({ format, contents }: Pick<Entry, "format" | "contents">): ImageFormat {
  if (format) return format;
  const binary = formatOfStart(contents.start(20));
  return binary === "text" || binary === "unknown" ? formatOfStart(contents.start(START_SIZE)) : binary;
}

/** Nothing for host code. */
export function targetOfDeviceElf(range: Range): Target | undefined {
  const elf = readElfHeader(range);
  const target = elf.machine === Machine.amdgpu || elf.machine === Machine.cuda ? targetOfElf(elf) : undefined;
  if (target && elf.machine === Machine.cuda && !target.arch.endsWith("a"))
    return { ...target, arch: target.arch + cubinSuffix(range) };
  return target;
}

function targetOfBitcode(range: Range): Target | undefined {
  const { triple } = addon.readBitcode(range, "");
  if (!/^(amdgcn|amdgpu|nvptx|spir)/.test(triple)) return undefined;
  const { attributes } = addon.readBitcodeFunctions(range);
  const attribute = (key: string): string => new RegExp(`${key}\\0([^\\0]*)`).exec(attributes)?.[1] ?? "";
  const features = [...attribute("target-features").matchAll(/([+-])(xnack|sramecc)(?=,|$)/g)];
  const arch = [attribute("target-cpu"), ...features.map(([, sign, name]) => `${name}${sign}`)].join(":");
  return { triple, arch: canonicalArch(arch) };
}

/** Nothing where the bytes are no device image. */
export function bareImage(range: Range): Entry | undefined {
  const contents = new Plain(range);
  const format = formatOf({ contents });
  const entry = (target: Target | undefined): Entry | undefined =>
    target && { ...target, offloadKind: null, format, contents };
  if (format === "elf" || format === "cubin") return entry(targetOfDeviceElf(range));
  if (format === "bitcode") return entry(targetOfBitcode(range));
  if (format === "spirv") return entry({ triple: "spirv64-unknown-unknown", arch: "" });
  const header = format === "ptx" ? ptxHeader(contents.start(START_SIZE)) : undefined;
  return entry(header && { triple: NVIDIA_TRIPLE, ...header });
}

/** The image as a file of its own holds it: a fatbin ends PTX with a NUL and padding. */
export function imageBytes(range: Range, format: ImageFormat): Buffer {
  const bytes = readRange(range);
  const end = format === "ptx" ? bytes.indexOf(0) : -1;
  return end < 0 ? bytes : bytes.subarray(0, end);
}
