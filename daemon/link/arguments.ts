/** clang-linker-wrapper's command line: its own options, mixed into a whole command for the host linker. */

import type { DeviceOptions } from "../device/clang-arguments.js";
import { type LinkerLine, outputOf, parseLinkerLine } from "../inputs/linker-line.js";
import { expandResponseFiles } from "../inputs/response-files.js";
import { getOrCreate } from "../system/collections.js";
import { UserError } from "../system/errors.js";
import { parseCount } from "../system/settings.js";
import { splitOnce } from "../system/text.js";
import { canonicalArch } from "../targets/target.js";
import type { BundleOptions } from "../wrap/bundles.js";

export interface WrapperCommand {
  /** Its linker is empty where none was given. */
  readonly host: LinkerLine;
  readonly hostTriple: string | undefined;
  readonly output: string;
  readonly device: DeviceOptions;
  readonly bundle: BundleOptions;
  readonly requestedArchs: readonly string[];
  /** Each is `KIND=FILE`. */
  readonly overrideImages: readonly string[];
  readonly emitsBundleOnly: boolean;
  readonly saveTemps: "cwd" | "beside-output" | undefined;
  readonly isDryRun: boolean;
  readonly isVerbose: boolean;
  readonly jobs: number | "jobserver" | undefined;
  readonly timeTrace: { readonly path: string; readonly granularity: number } | undefined;
  /** An option that only the stock wrapper implements. */
  readonly unimplemented: string | undefined;
}

const REMARK_OPTIONS = ["--pass-remarks=", "--pass-remarks-missed=", "--pass-remarks-analysis="] as const;
const UNIMPLEMENTED = [
  "--print-wrapped-module",
  "--clang-backend",
  "--builtin-bitcode=",
  "--bitcode-library=",
] as const;

/** A name that ends in `=` takes a value. Anything else is the host linker's. */
// biome-ignore format: a row for each subject
const WRAPPER_OPTIONS = [
  "--linker-path=", "--host-triple=", "--cuda-path=", "--should-extract=", "--override-image=",
  "--device-linker=", "--device-compiler=", "--linker-arg=", "--compiler-arg=", "--offload-opt=",
  "--opt-level=", "--device-debug", "--ptxas-arg=",
  "--emit-fatbin-only", "--embed-bitcode", "--compress", "--compression-level=",
  "--save-temps", "--dry-run", "--wrapper-verbose", "--wrapper-time-trace=", "--wrapper-time-trace-granularity=",
  "--wrapper-jobs=",
  // These have no effect, but must not reach the host linker.
  "--no-canonical-prefixes", "--whole-program", "--triple=", "--arch=",
  ...REMARK_OPTIONS,
  ...UNIMPLEMENTED,
] as const;

type WrapperOption = (typeof WRAPPER_OPTIONS)[number];

/** Up to LLVM 21 the driver sends the first two with one dash. */
const SPELLINGS: ReadonlyMap<string, WrapperOption> = new Map([
  ["-compress", "--compress"],
  ["-compression-level=", "--compression-level="],
  ["-offload-opt=", "--offload-opt="],
  ...WRAPPER_OPTIONS.map((name) => [name, name] as const),
]);

function splitArguments(args: readonly string[]): { own: Map<WrapperOption, string[]>; hostArgs: string[] } {
  const own = new Map<WrapperOption, string[]>();
  const hostArgs: string[] = [];
  for (let index = 0; index < args.length; index++) {
    const arg = args[index] ?? "";
    if (arg[0] !== "-") {
      hostArgs.push(arg);
      continue;
    }
    const [name, value] = arg === "-mllvm" ? ["--offload-opt", args[++index] ?? ""] : splitOnce(arg, "=");
    const option = SPELLINGS.get(value === undefined ? name : `${name}=`);
    if (option) getOrCreate(own, option, () => []).push(value ?? "");
    else hostArgs.push(arg);
  }
  // The driver's -v adds this for the bundler, and the host linker would answer it with pages of its own.
  if (own.has("--wrapper-verbose") && /^--?verbose$/.test(hostArgs.at(-1) ?? "")) hostArgs.pop();
  return { own, hostArgs };
}

function parseNumber(option: string, text: string | undefined): number | undefined {
  if (text === undefined) return undefined;
  if (!/^-?\d+$/.test(text)) throw new UserError(`${option}${text}: expected a whole number`);
  return Number(text);
}

function parseJobs(text: string | undefined): WrapperCommand["jobs"] {
  if (text === undefined) return undefined;
  if (text.toLowerCase() === "jobserver") return "jobserver";
  const count = parseCount(text);
  if (!count) throw new UserError(`--wrapper-jobs=${text}: expected a positive whole number or 'jobserver'`);
  return count;
}

export function parseWrapperCommand(args: readonly string[], cwd: string): WrapperCommand {
  const { own, hostArgs } = splitArguments(expandResponseFiles(args, cwd));
  const all = (...options: WrapperOption[]): string[] => options.flatMap((option) => own.get(option) ?? []);
  const last = (option: WrapperOption): string | undefined => own.get(option)?.at(-1);
  const number = (option: WrapperOption): number | undefined => parseNumber(option, last(option));

  // With this option the driver names the bundler as the linker.
  const emitsBundleOnly = own.has("--emit-fatbin-only");
  const host = parseLinkerLine((!emitsBundleOnly && last("--linker-path=")) || "", hostArgs, cwd);
  if (host.options.at(-1)?.name === "output" && host.options.at(-1)?.value === undefined)
    throw new UserError("-o: missing argument");
  const output = outputOf(host);
  const compilerArgs = all("--device-compiler=", "--compiler-arg=");
  const cudaPath = last("--cuda-path=");
  const tracePath = last("--wrapper-time-trace=");
  const keepsBesideOutput = compilerArgs.some((arg) => arg.endsWith("-save-temps=obj"));
  return {
    host,
    hostTriple: last("--host-triple="),
    output,
    device: {
      cudaPath,
      embedsBitcode: own.has("--embed-bitcode"),
      linkerArgs: all("--device-linker=", "--linker-arg="),
      compilerArgs,
      llvmOptions: [
        ...all("--offload-opt="),
        ...REMARK_OPTIONS.flatMap((option) => all(option).map((value) => option.slice(1) + value)),
      ],
      optLevel: last("--opt-level=") ?? "O2",
      hasDebugInfo: own.has("--device-debug"),
      ptxasArgs: all("--ptxas-arg="),
    },
    bundle: {
      cudaPath,
      isCompressed: own.has("--compress"),
      compressionLevel: number("--compression-level="),
    },
    requestedArchs: all("--should-extract=").flatMap((list) => list.split(",").map(canonicalArch)),
    overrideImages: all("--override-image="),
    emitsBundleOnly,
    saveTemps: own.has("--save-temps") ? (keepsBesideOutput ? "beside-output" : "cwd") : undefined,
    isDryRun: own.has("--dry-run"),
    isVerbose: own.has("--wrapper-verbose") || own.has("--dry-run"),
    jobs: parseJobs(last("--wrapper-jobs=")),
    timeTrace:
      tracePath === undefined
        ? undefined
        : {
            path: tracePath || `${output}.time-trace`,
            granularity: number("--wrapper-time-trace-granularity=") ?? 500,
          },
    unimplemented: UNIMPLEMENTED.find((option) => own.has(option))?.replace("=", ""),
  };
}
