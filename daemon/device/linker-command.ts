/** Asks clang how it would link one target, so that offlink can run the linker itself and judge its options. */

import { dirname } from "node:path";
import { type LinkerLine, parseLinkerLine, valuesOf } from "../inputs/linker-line.js";
import { expandResponseFiles, splitWords } from "../inputs/response-files.js";
import { required } from "../system/collections.js";
import { Handoff } from "../system/errors.js";
import { inFolder, searchPathOf } from "../system/files.js";
import { succeeded } from "../system/processes.js";
import { type Family, familyOf } from "../targets/target.js";
import { probe } from "../toolchain/probe.js";
import { findTool } from "../toolchain/toolchain.js";
import { clangArguments, type DeviceOptions, type HostLink, PROBE_INPUT, PROBE_OUTPUT } from "./clang-arguments.js";
import { DeviceLinkFailure } from "./workbench.js";
import type { DeviceGroup, Workshop } from "./workshop.js";

/** Stand for the files of one run, in a command that is the same for every run. */
export const INPUTS = "<inputs>";
const OUTPUT = "<output>";

export interface DeviceCommand {
  readonly family: Family;
  readonly argv: readonly string[];
  readonly line: LinkerLine;
  /** For NVIDIA: how PTX becomes a cubin, and the nvlink that the linker will run. */
  readonly cuda: { readonly ptxas: readonly string[]; readonly nvlink: string } | undefined;
  /** What clang said of the flags. */
  readonly warnings: string;
}

const DRIVER_VARIABLES = [
  "LIBRARY_PATH",
  "COMPILER_PATH",
  "CCC_OVERRIDE_OPTIONS",
  "CUDA_PATH",
  "ROCM_PATH",
  "HIP_PATH",
  "HIP_DEVICE_LIB_PATH",
];

/** A warning that our question earns, and the user's flags do not. */
const ABOUT_THE_PROBE = "'-x none' after last input file";

/** Where clang looks for the GCC and CUDA that it detects, and for its own tools. */
function witnessesOf(jobs: readonly string[][], triple: string, { toolchain, env, cwd }: Workshop): string[] {
  const prefix = dirname(dirname(toolchain.clang));
  const words = jobs.flat();
  const gcc = words.filter((word) => /crtbeginS?\.o$/.test(word)).map((word) => dirname(dirname(word)));
  const cuda = words
    .filter((word) => word.startsWith("--cuda-path="))
    .map((word) => `${word.slice(12)}/include/cuda.h`);
  const own = ["bin", "lib", `lib/${triple}`].map((folder) => `${prefix}/${folder}`);
  return [...own, "/usr/local", ...searchPathOf(env.PATH, cwd), ...gcc, ...cuda].map((path) => inFolder(cwd, path));
}

function askClang(
  args: readonly string[],
  triple: string,
  shop: Workshop,
): Promise<{ jobs: readonly (readonly string[])[]; warnings: string }> {
  return probe(shop, { argv: [shop.toolchain.clang, "-###", ...args], variables: DRIVER_VARIABLES }, (result) => {
    const lines = result.stderr.split("\n").filter((line) => !line.includes(ABOUT_THE_PROBE));
    const warnings = lines.flatMap((line) => (/^\S+: (warning|error|note): /.test(line) ? `${line}\n` : [])).join("");
    if (!succeeded(result) || warnings.includes(": error: "))
      throw new DeviceLinkFailure("clang refused the flags", warnings);
    const jobs = lines.filter((line) => line.startsWith(' "')).map(splitWords);
    return { value: { jobs, warnings }, witnesses: witnessesOf(jobs, triple, shop) };
  });
}

function withPlaceholders(job: readonly string[], input: string, output: string): string[] {
  return job.with(job.indexOf(input), INPUTS).with(job.indexOf(output), OUTPUT);
}

/** As clang-nvlink-wrapper runs it after LTO. */
function ptxasArguments(line: LinkerLine): string[] {
  const level = valuesOf(line, "plugin-opt").findLast((value) => /^O\d$/.test(value)) ?? "O3";
  const has = (name: string): boolean => line.options.some((option) => option.name === name);
  const quality = has("g") || has("debug") ? ["-O0", "-g"] : [`-${level}`];
  return [
    "-m64",
    "-c",
    INPUTS,
    ...(has("v") ? ["-v"] : []),
    ...quality,
    "-arch",
    ...valuesOf(line, "arch").slice(-1),
    "-o",
    OUTPUT,
  ];
}

export async function deviceCommand(
  group: DeviceGroup,
  options: DeviceOptions,
  host: HostLink,
  shop: Workshop,
): Promise<DeviceCommand> {
  const family = required(familyOf(group.target.triple));
  // Here and in the linker's line, a response file's name would hide its contents from the cache's keys.
  const args = expandResponseFiles(clangArguments(group, options, host, shop.toolchain), shop.cwd);
  const { jobs, warnings } = await askClang(args, group.target.triple, shop);
  const hasAssembler = shop.toolchain.hasLtoInWrapper && family === "nvptx";
  const [assembler, link] = hasAssembler ? jobs : [undefined, ...jobs];
  if (!link || link !== jobs.at(-1))
    throw new Handoff(`clang wants ${jobs.length} steps for the ${group.target.triple} link`);

  const assembled = assembler?.[assembler.indexOf("--output-file") + 1];
  const [program = "", ...rest] = expandResponseFiles(
    withPlaceholders(link, assembled ?? PROBE_INPUT, PROBE_OUTPUT),
    shop.cwd,
  );
  // Clang leaves a bare name for a tool that it could not find.
  const linker = program.includes("/") ? program : findTool(program, dirname(shop.toolchain.clang), shop);
  const argv = [linker, ...rest];
  const line = parseLinkerLine(linker, rest, shop.cwd);
  if (family !== "nvptx") return { family, argv, line, cuda: undefined, warnings };

  const cudaFolder = valuesOf(line, "cuda-path")
    .map((path) => `${path}/bin`)
    .at(-1);
  const ptxasFolder = cudaFolder ?? valuesOf(line, "ptxas-path").at(-1);
  const ptxas = assembler
    ? withPlaceholders(assembler, PROBE_INPUT, required(assembled))
    : [findTool("ptxas", ptxasFolder, shop), ...ptxasArguments(line)];
  return { family, argv, line, cuda: { ptxas, nvlink: findTool("nvlink", cudaFolder, shop) }, warnings };
}

export function withFiles(argv: readonly string[], inputs: readonly string[], output: string): string[] {
  return argv.flatMap((arg) => (arg === INPUTS ? inputs : arg === OUTPUT ? output : arg));
}
