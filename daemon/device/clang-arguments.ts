/** The flags with which the stock wrapper would have clang link one target, less its mistakes. */

import { type LinkerLine, outputOf, valuesOf } from "../inputs/linker-line.js";
import type { ResolvedInputs } from "../inputs/resolve.js";
import { required, unique } from "../system/collections.js";
import { Handoff } from "../system/errors.js";
import { splitOnce } from "../system/text.js";
import { type Family, familyOf, parseTargetId, type Target } from "../targets/target.js";
import type { Release } from "../toolchain/releases.js";
import type { DeviceGroup } from "./workshop.js";

/** The wrapper's options that bear on device links. */
export interface DeviceOptions {
  /** Each is `[TRIPLE=]ARGUMENT`. */
  readonly linkerArgs: readonly string[];
  readonly compilerArgs: readonly string[];
  readonly llvmOptions: readonly string[];
  readonly cudaPath: string | undefined;
  readonly embedsBitcode: boolean;
  /** These three come from the drivers of LLVM 19 and 20 only. */
  readonly optLevel: string;
  readonly hasDebugInfo: boolean;
  readonly ptxasArgs: readonly string[];
}

export interface HostLink {
  readonly line: LinkerLine;
  readonly inputs: ResolvedInputs;
  readonly triple: string | undefined;
}

/** Clang wants its input to exist. */
export const PROBE_INPUT = "/dev/null";
export const PROBE_OUTPUT = "offlink-image";

const TRIPLE =
  /^(amdgcn|amdgpu|nvptx|x86|i[3-6]86|aarch64|arm|ppc|powerpc|s390|systemz|riscv|loongarch|spir)[\w.]*(-[\w.]*)*$/;
const NAMES_SIDE_OUTPUTS = /^-(fsave-optimization-record|foptimization-record|ftime-trace|gsplit-dwarf|save-stats)/;

/** LLVM 19's wrapper reads these itself, so no linker knows them. */
const OLDER_WRAPPERS_OWN = /^--?(p=|passes|load-pass-plugin|pass-remarks-(output|filter|format|with-hotness|hotness))/;

function argumentsFor({ triple }: Target, args: readonly string[]): string[] {
  return args.flatMap((arg) => {
    const [left, right] = splitOnce(arg, "=");
    if (right === undefined || !TRIPLE.test(left)) return arg;
    return left === triple && right ? right : [];
  });
}

function forLinker(args: readonly string[]): string[] {
  return args.flatMap((arg) => ["-Xlinker", arg]);
}

function cpuOf(triple: string): string {
  return splitOnce(triple, "-")[0];
}

/** The driver relays `-mllvm X` to every device linker, though of the host's linkers only lld knows it. */
function withoutMllvm(args: readonly string[]): { llvmOptions: string[]; others: string[] } {
  return {
    llvmOptions: args.filter((_, index) => args[index - 1] === "-mllvm"),
    others: args.filter((arg, index) => arg !== "-mllvm" && args[index - 1] !== "-mllvm"),
  };
}

function optLevelArguments({ optLevel, hasDebugInfo, ptxasArgs }: DeviceOptions, family: Family): string[] {
  const forPtxas = family === "nvptx" ? ptxasArgs.flatMap((arg) => ["-Xcuda-ptxas", arg]) : [];
  return [`-${optLevel}`, ...(hasDebugInfo ? ["-g"] : []), ...forPtxas];
}

/** LLVM 19's wrapper does LTO itself. These flags have the linker do the same. */
function olderLtoArguments({ target, inputs }: DeviceGroup, options: DeviceOptions, family: Family): string[] {
  const own = options.llvmOptions.find((option) => OLDER_WRAPPERS_OWN.test(option));
  if (own) throw new Handoff(`offlink does not implement ${own} for LLVM 19`);
  const features =
    family === "amdgpu"
      ? [...parseTargetId(target.arch).features].map(([name, sign]) => sign + name)
      : unique(unique(inputs.map((input) => input.features)).flatMap((list) => list.split(",").filter(Boolean))).sort();
  return forLinker(
    family === "nvptx"
      ? [...features.flatMap((feature) => ["--feature", feature]), `--plugin-opt=${options.optLevel}`]
      : features.map((feature) => `--plugin-opt=-mattr=${feature}`),
  );
}

/** The host's linker, unless the user has named another for the device. */
function linkerChoice({ linker, flavour }: LinkerLine, compilerArgs: readonly string[]): string[] {
  const namesAnother = (arg: string): boolean => {
    const [option, name = ""] = splitOnce(arg, "=");
    return (option === "-fuse-ld" || option === "--ld-path") && !linker.endsWith(name);
  };
  if (compilerArgs.some(namesAnother)) return [];
  return [...(linker ? [`--ld-path=${linker}`] : []), ...(flavour === "lld" ? ["-fuse-ld=lld"] : [])];
}

/** Code for the host's own triple may call into any of the host's libraries. */
function hostTripleArguments(target: Target, host: HostLink, compilerArgs: readonly string[]): string[] {
  const { line, inputs, triple = target.triple } = host;
  const always = ["-Wl,-Bsymbolic", "-shared"];
  if (cpuOf(triple) !== cpuOf(target.triple)) return always;
  const libraries = new Set(
    inputs.files.flatMap(({ name, contents: { kind } }) => (kind === "archive" || kind === "shared" ? name : [])),
  );
  const searching = line.options.flatMap(({ name, value = "", words }) => {
    if (name === "library-path") return `-L${value}`;
    if (name === "library") return `-l${value}`;
    if (name === "") return libraries.has(value) ? forLinker(words) : [];
    return /^(rpath|B(static|dynamic)|(start|end)-group|(push|pop)-state)$/.test(name) ? forLinker(words) : [];
  });
  return [
    ...always,
    ...linkerChoice(line, compilerArgs),
    ...valuesOf(line, "sysroot").map((sysroot) => `--sysroot=${sysroot}`),
    ...searching,
    "-Wl,-Bdynamic",
  ];
}

export function clangArguments(group: DeviceGroup, options: DeviceOptions, host: HostLink, release: Release): string[] {
  const { target, inputs } = group;
  const family = required(familyOf(target.triple));
  const isHost = family === "host";
  const hasLto = !isHost || inputs.some(({ format }) => format === "bitcode");
  // offlink keeps the stages' files itself.
  const compilerArgs = argumentsFor(target, options.compilerArgs).filter((arg) => !/^--?save-temps/.test(arg));
  const relayed = argumentsFor(target, options.linkerArgs);
  const { llvmOptions, others: linkerArgs } = isHost ? withoutMllvm(relayed) : { llvmOptions: [], others: relayed };
  const ltoOptions = [...options.llvmOptions, ...llvmOptions].map((option) => `--plugin-opt=${option}`);
  const emitBitcode = isHost ? "--plugin-opt=emit-llvm" : "--lto-emit-llvm";
  const { hasLtoInWrapper, hasOptLevelOption } = release;
  const wantsLtoFlag = family === "nvptx" ? hasOptLevelOption && !hasLtoInWrapper : hasLto;
  const sideOutputPrefix = `${outputOf(host.line)}.${cpuOf(target.triple)}.${target.arch}.img.`;
  return [
    ...["--no-default-config", "-o", PROBE_OUTPUT, `--target=${target.triple}`],
    ...(compilerArgs.some((arg) => NAMES_SIDE_OUTPUTS.test(arg)) ? ["-dumpdir", sideOutputPrefix] : []),
    ...(target.arch ? [`${family === "amdgpu" ? "-mcpu" : "-march"}=${target.arch}`] : []),
    ...(wantsLtoFlag ? ["-flto"] : []),
    ...forLinker(hasLto ? ltoOptions : []),
    ...(family === "nvptx" ? [] : ["-Wl,--no-undefined"]),
    // For an assembly file, LLVM 19's clang also tells how it would run ptxas.
    ...(hasLtoInWrapper && family === "nvptx" ? ["-x", "assembler", PROBE_INPUT, "-x", "none"] : [PROBE_INPUT]),
    ...(isHost ? hostTripleArguments(target, host, compilerArgs) : []),
    ...(family === "nvptx" && options.cudaPath ? [`--cuda-path=${options.cudaPath}`] : []),
    ...forLinker(options.embedsBitcode && hasLto ? [emitBitcode] : []),
    ...(hasOptLevelOption ? optLevelArguments(options, family) : []),
    ...(hasLtoInWrapper && hasLto ? olderLtoArguments(group, options, family) : []),
    ...(hasLtoInWrapper ? linkerArgs : forLinker(linkerArgs)),
    ...compilerArgs,
  ];
}
