/** Looks over the machine: the toolchains, what offlink can do with each, and what is missing. */

import { accessSync, constants, readdirSync } from "node:fs";
import { dirname } from "node:path";
import { allInOrder, unique } from "../system/collections.js";
import { describeError } from "../system/errors.js";
import { findProgram, inFolder, realPathIfAny, searchPathOf, statIfAny } from "../system/files.js";
import { installation } from "../system/installation.js";
import { readSettings } from "../system/settings.js";
import { compareNaturally } from "../system/text.js";
import type { ProbeContext } from "../toolchain/probe.js";
import { RELEASES } from "../toolchain/releases.js";
import { findLibLlvm } from "../toolchain/tool-identity.js";
import { clangVersion, findStockWrapper } from "../toolchain/toolchain.js";
import { type CommandContext, ExitStatus, printJson, printLines } from "./context.js";

interface Lack {
  readonly tool: string;
  readonly neededFor: string;
  readonly install: string;
}

interface ToolchainFinding {
  readonly clang: string;
  readonly major: number | null;
  readonly mode: "partitioned" | "whole-program" | "stock-wrapper" | "broken";
  readonly reason: string;
  readonly missing: readonly Lack[];
}

const MODES: Readonly<Record<ToolchainFinding["mode"], string>> = {
  partitioned: "recompiles only the kernels that changed",
  "whole-program": "relinks a whole image when any of its code changes",
  "stock-wrapper": "hands every link to the stock wrapper",
  broken: "cannot be used",
};

function namesIn(folder: string, pattern: RegExp): string[] {
  try {
    return readdirSync(folder)
      .filter((name) => pattern.test(name))
      .sort(compareNaturally);
  } catch {
    return [];
  }
}

/** In the order that a link would prefer, then where distributions and ROCm put them. */
function findClangs({ cwd, env }: ProbeContext): string[] {
  const named = env.OFFLINK_LLVM ? [inFolder(cwd, `${env.OFFLINK_LLVM}/bin`), inFolder(cwd, env.OFFLINK_LLVM)] : [];
  const folders = [
    ...named,
    ...searchPathOf(env.PATH, cwd),
    ...namesIn("/usr/lib", /^llvm-?\d+$/).map((name) => `/usr/lib/${name}/bin`),
    ...namesIn("/opt", /^rocm/).map((name) => `/opt/${name}/llvm/bin`),
  ];
  const programs = folders.flatMap((folder) =>
    namesIn(folder, /^clang(-\d+)?$/).flatMap((name) => findProgram(name, [folder]) ?? []),
  );
  return unique(programs.flatMap((path) => realPathIfAny(path) ?? [])).filter((path) => /clang[^/]*$/.test(path));
}

function findLacks(clang: string, major: number, { cwd, env }: ProbeContext): Lack[] {
  const cudaFolders = [env.CUDA_PATH, "/usr/local/cuda"].flatMap((prefix) => (prefix ? `${prefix}/bin` : []));
  const folders = [dirname(clang), ...searchPathOf(env.PATH, cwd), ...cudaFolders];
  const tools: Lack[] = [
    { tool: "ld.lld", neededFor: "AMD GPUs", install: `lld-${major}` },
    { tool: "llvm-objcopy", neededFor: "links with -r", install: `llvm-${major}` },
    { tool: "clang-nvlink-wrapper", neededFor: "NVIDIA GPUs", install: `clang-tools-${major}` },
    ...["ptxas", "nvlink", "fatbinary"].map((tool) => ({
      tool,
      neededFor: "NVIDIA GPUs",
      install: "the CUDA toolkit",
    })),
  ];
  const stock = { tool: "clang-linker-wrapper", neededFor: "what offlink hands off", install: `clang-tools-${major}` };
  return [...(findStockWrapper(clang) ? [] : [stock]), ...tools.filter(({ tool }) => !findProgram(tool, folders))];
}

async function examineToolchain(clang: string, context: ProbeContext): Promise<ToolchainFinding> {
  const { isWholeProgram } = readSettings(context.env);
  try {
    const major = await clangVersion(clang, context);
    const known = [...RELEASES.keys()];
    if (!RELEASES.has(major)) {
      const reason = `offlink knows LLVM ${known[0]} to ${known.at(-1)}; install one of them`;
      return { clang, major, mode: "stock-wrapper", reason, missing: [] };
    }
    const library = await findLibLlvm(clang, context);
    const obstacle = isWholeProgram
      ? "OFFLINK_LTO=whole is set"
      : !library && "it has no shared libLLVM; install one built with LLVM_LINK_LLVM_DYLIB=ON, as distributions' are";
    const mode = obstacle ? "whole-program" : "partitioned";
    return { clang, major, mode, reason: obstacle || `it has ${library}`, missing: findLacks(clang, major, context) };
  } catch (error) {
    return { clang, major: null, mode: "broken", reason: describeError(error), missing: [] };
  }
}

function describeToolchain({ clang, major, mode, reason, missing }: ToolchainFinding): string[] {
  return [
    `${clang}${major ? `: LLVM ${major}` : ""}`,
    `  ${MODES[mode]}, since ${reason}`,
    ...missing.map(
      ({ tool, neededFor, install }) => `  no ${tool}, which is needed for ${neededFor}: install ${install}`,
    ),
  ];
}

function cacheProblem(folder: string): string | null {
  if (!folder) return "there is no folder; set HOME or OFFLINK_CACHE_DIR";
  let existing = folder;
  while (existing !== "/" && !statIfAny(existing)) existing = dirname(existing);
  try {
    accessSync(`${existing}/.`, constants.W_OK);
    return null;
  } catch (error) {
    return `cannot be written (${describeError(error)}); set OFFLINK_CACHE_DIR to a folder that can`;
  }
}

function probeContextOf({ caller: { cwd, env, signal }, services }: CommandContext): ProbeContext {
  return { cwd, env, signal, cache: services.cache };
}

export async function doctor(context: CommandContext, options: { json?: boolean }): Promise<void> {
  const { daemon, services } = context;
  const probing = probeContextOf(context);
  const facts = {
    version: installation.version(),
    bindir: installation.bindir,
    daemonPid: daemon ? process.pid : null,
    cacheDir: services.cache.folder || null,
    cacheProblem: cacheProblem(services.cache.folder),
    toolchains: await allInOrder(findClangs(probing).map((clang) => examineToolchain(clang, probing))),
  };
  const isUsable = facts.toolchains.some(({ mode }) => mode === "partitioned" || mode === "whole-program");
  if (!isUsable) context.status = ExitStatus.no;
  if (options.json) return printJson(context, facts);
  return printLines(context, [
    `offlink ${facts.version} on Node ${process.versions.node}`,
    `  bindir  ${facts.bindir}`,
    `  daemon  ${daemon ? `running as process ${process.pid}` : "not running"}`,
    `  cache   ${[facts.cacheDir, facts.cacheProblem].filter(Boolean).join(": ")}`,
    ...facts.toolchains.flatMap((finding) => ["", ...describeToolchain(finding)]),
    ...(isUsable
      ? []
      : [
          "",
          "Found no clang to link for. Install clang-22, clang-tools-22 and lld-22, or set OFFLINK_LLVM to a toolchain's folder.",
        ]),
  ]);
}
