/** clang-offload-bundler's command line. */

import { parseArgs } from "node:util";
import { Composition, parseBundleId } from "../images/bundle.js";
import { DEFAULT_COMPRESSION_LEVEL } from "../images/compressed-bundle.js";
import { describeError, UserError } from "../system/errors.js";
import type { Environment } from "../system/processes.js";

export interface BundlerJob {
  readonly action: "bundle" | "unbundle" | "list";
  readonly type: string;
  /** What starts a comment, for the types whose bundles are text. */
  readonly comment: string | undefined;
  readonly inputs: readonly string[];
  readonly outputs: readonly string[];
  readonly targets: readonly string[];
  readonly alignment: number;
  readonly compression: { readonly version: 2 | 3; readonly level: number } | undefined;
  readonly allowsMissing: boolean;
  readonly checksArchive: boolean;
  readonly hipServesOpenMp: boolean;
}

const TEXT_TYPES = new Map([
  ["i", "//"],
  ["ii", "//"],
  ["cui", "//"],
  ["hipi", "//"],
  ["d", "#"],
  ["s", "#"],
  ["ll", ";"],
]);
export const TYPES = [...TEXT_TYPES.keys(), "bc", "o", "a", "gch", "ast"];
const KINDS = ["host", "hip", "hipv4", "openmp", "cuda", "sycl", "hcc"];
const MAX_ALIGNMENT = 1 << 30;

const flag = { type: "boolean" } as const;
const value = { type: "string" } as const;
const values = { type: "string", multiple: true } as const;
const OPTIONS = {
  type: value,
  targets: values,
  input: values,
  inputs: values,
  output: values,
  outputs: values,
  unbundle: flag,
  list: flag,
  "allow-missing-bundles": flag,
  "check-input-archive": flag,
  "hip-openmp-compatible": flag,
  "bundle-align": value,
  compress: flag,
  "compression-level": value,
  verbose: flag,
  "###": flag,
  help: flag,
  version: flag,
} as const;

/** LLVM takes one dash or two, and a value for a flag. */
function withTwoDashes(arg: string): string[] {
  const [, name = "", setting] = /^--?([^=]+)(?:=(.*))?$/s.exec(arg) ?? [];
  if (/^(h|help-.*)$/.test(name)) return ["--help"];
  if (!Object.hasOwn(OPTIONS, name)) return [name === "" ? arg : `--${name}`];
  if (OPTIONS[name as keyof typeof OPTIONS] === flag && /^(true|false|1|0)$/i.test(setting ?? ""))
    return /^(true|1)$/i.test(setting ?? "") ? [`--${name}`] : [];
  return [setting === undefined ? `--${name}` : `--${name}=${setting}`];
}

function parseOptions(args: readonly string[]) {
  try {
    return parseArgs({ args: args.flatMap(withTwoDashes), options: OPTIONS }).values;
  } catch (error) {
    throw new UserError(`${describeError(error)}; see offlink bundler --help`);
  }
}

function integer(name: string, text: string | undefined, least: number, most: number): number | undefined {
  if (text === undefined) return undefined;
  const number = text.trim() === "" ? Number.NaN : Number(text);
  if (Number.isInteger(number) && number >= least && number <= most) return number;
  throw new UserError(`${name}=${text}: expected a whole number from ${least} to ${most}`);
}

function demand(condition: boolean, message: string): asserts condition {
  if (!condition) throw new UserError(message);
}

/** Throws unless one bundle may hold all of these. */
export function checkComposition(ids: readonly string[], subject = ""): void {
  const composition = new Composition();
  for (const id of ids) {
    const rival = composition.add(id);
    if (rival === undefined) continue;
    const reason =
      parseBundleId(rival).arch === parseBundleId(id).arch
        ? "they are duplicates of one target"
        : "a processor's entries must all state a feature or all leave it out";
    throw new UserError(`${subject}${rival} and ${id} cannot be in one bundle: ${reason}`);
  }
}

function checkJob({ action, type, inputs, outputs, targets, checksArchive }: BundlerJob): void {
  demand(
    !checksArchive || (action === "unbundle" && type === "a"),
    "--check-input-archive needs --unbundle and --type=a",
  );
  demand(action === "bundle" || inputs.length === 1, `--${action} takes one --input`);
  if (action === "list") {
    demand(outputs.length + targets.length === 0, "--list takes no --output and no --targets");
    return;
  }
  demand(targets.length > 0, "--targets is missing");
  const kinds = targets.map((target) => {
    const { kind, triple } = parseBundleId(target);
    demand(KINDS.includes(kind), `invalid target ${target}: the kind is none of ${KINDS.join(", ")}`);
    demand(
      target.split("-").length >= 4 && !triple.startsWith("-"),
      `invalid target ${target}: expected KIND-CPU-VENDOR-OS[-ENVIRONMENT][-ARCH]`,
    );
    return kind;
  });
  if (action === "unbundle") {
    demand(outputs.length === targets.length, `--unbundle takes an --output for each of the ${targets.length} targets`);
    return;
  }
  demand(type !== "a", "--type=a only unbundles and lists");
  demand(inputs.length === targets.length, `bundling takes an --input for each of the ${targets.length} targets`);
  demand(outputs.length === 1, "bundling takes one --output");
  checkComposition(targets);
  const hostCount = kinds.filter((kind) => kind === "host").length;
  demand(
    hostCount === 1 || kinds.every((kind) => kind.startsWith("hip")),
    `a bundle takes one host target, and there are ${hostCount}`,
  );
}

export function parseBundlerJob(args: readonly string[], environment: Environment): BundlerJob | "help" | "version" {
  const options = parseOptions(args);
  if (options.help || args.length === 0) return "help";
  if (options.version) return "version";
  const { type = "" } = options;
  demand(
    TYPES.includes(type),
    `${type ? `--type=${type} is unknown` : "--type is missing"}; the types are ${TYPES.join(", ")}`,
  );
  demand(!(options.list && options.unbundle), "--list and --unbundle cannot be used together");

  const env = environment.OFFLOAD_BUNDLER_IGNORE_ENV_VAR === "1" ? {} : environment;
  const fromEnv = (name: string, least: number, most: number): number | undefined =>
    integer(name, env[name] || undefined, least, most);
  const split = (lists: string[] | undefined): string[] => lists?.flatMap((list) => list.split(",")) ?? [];
  const levels = [-(1 << 17), 22] as const;
  const job: BundlerJob = {
    action: options.list ? "list" : options.unbundle ? "unbundle" : "bundle",
    type,
    comment: TEXT_TYPES.get(type),
    inputs: [...(options.input ?? []), ...split(options.inputs)],
    outputs: [...(options.output ?? []), ...split(options.outputs)],
    targets: split(options.targets).map((target) => target.trim()),
    alignment: integer("--bundle-align", options["bundle-align"], 1, MAX_ALIGNMENT) ?? 1,
    compression:
      options.compress || env.OFFLOAD_BUNDLER_COMPRESS === "1"
        ? {
            version: fromEnv("COMPRESSED_BUNDLE_FORMAT_VERSION", 2, 3) === 2 ? 2 : 3,
            level:
              integer("--compression-level", options["compression-level"], ...levels) ??
              fromEnv("OFFLOAD_BUNDLER_COMPRESSION_LEVEL", ...levels) ??
              DEFAULT_COMPRESSION_LEVEL,
          }
        : undefined,
    allowsMissing: options["allow-missing-bundles"] ?? false,
    checksArchive: options["check-input-archive"] ?? false,
    hipServesOpenMp: options["hip-openmp-compatible"] ?? false,
  };
  checkJob(job);
  return job;
}
