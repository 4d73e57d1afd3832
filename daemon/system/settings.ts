import { totalmem } from "node:os";
import { usableCores } from "./cores.js";
import { UserError } from "./errors.js";
import type { Environment } from "./processes.js";

/** The OFFLINK_ variables of one request. docs/reference.md describes them. */
export interface Settings {
  readonly cacheSize: number;
  readonly jobs: number;
  readonly maxMemory: number;
  readonly isWholeProgram: boolean;
  /** When the daemon may compile ahead of the next link. */
  readonly watch: "never" | "spare-cores" | "eager";
}

const DEFAULT_CACHE_SIZE = 5 * 2 ** 30;
const DEFAULT_MEMORY_SHARE = 0.75;
const WATCH_MODES = new Map<string, Settings["watch"]>([
  ["0", "never"],
  ["1", "spare-cores"],
  ["eager", "eager"],
]);

const defaultJobs = usableCores();
const defaultMemory = DEFAULT_MEMORY_SHARE * Math.min(totalmem(), process.constrainedMemory() || totalmem());

export function setting<T>(
  env: Environment,
  name: string,
  expected: string,
  parse: (text: string) => T | undefined,
): T | undefined {
  const text = env[name]?.trim().toLowerCase();
  if (!text) return undefined;
  const value = parse(text);
  // Without the value, since a link's error is kept in the cache.
  if (value === undefined) throw new UserError(`${name}: expected ${expected}`);
  return value;
}

function parseSize(text: string): number | undefined {
  const match = /^(\d+(?:\.\d+)?) *([kmgt]?)(?:i?b)?$/.exec(text);
  return match ? Math.floor(Number(match[1]) * 1024 ** " kmgt".indexOf(match[2] || " ")) : undefined;
}

export function parseCount(text: string): number | undefined {
  return /^\d+$/.test(text) && Number(text) > 0 ? Number(text) : undefined;
}

export function parseSeconds(text: string): number | undefined {
  return Number(text) > 0 ? Number(text) : undefined;
}

export function readSettings(env: Environment): Settings {
  const size = (name: string): number | undefined => setting(env, name, "a size such as 500M or 5G", parseSize);
  const isWhole = (text: string): boolean | undefined =>
    ["whole", "partition"].includes(text) ? text === "whole" : undefined;
  // The daemon reads it as it starts, when it has nobody to tell.
  setting(env, "OFFLINK_IDLE_SECONDS", "a positive number of seconds", parseSeconds);
  return {
    cacheSize: size("OFFLINK_CACHE_SIZE") ?? DEFAULT_CACHE_SIZE,
    jobs: setting(env, "OFFLINK_JOBS", "a positive whole number", parseCount) ?? defaultJobs,
    maxMemory: size("OFFLINK_MAX_MEMORY") ?? defaultMemory,
    isWholeProgram: setting(env, "OFFLINK_LTO", "whole or partition", isWhole) ?? false,
    watch: setting(env, "OFFLINK_WATCH", "0, 1 or eager", (text) => WATCH_MODES.get(text)) ?? "spare-cores",
  };
}
