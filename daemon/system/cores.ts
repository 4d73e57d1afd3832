/** How many cores this process may use, and how many of those nobody is using. */

import { availableParallelism } from "node:os";
import { dirname } from "node:path";
import { readTextIfAny } from "./files.js";

type Read = (path: string) => string | undefined;

/** The unit of times in /proc, which is the same on every Linux. */
export const TICK_MS = 10;

/** Node follows the affinity mask, but not a container's CPU quota. */
function tightestQuota(read: Read): { cores: number; folder: string } | undefined {
  const group = /^0::(.*)$/m.exec(read("/proc/self/cgroup") ?? "")?.[1] ?? "";
  let tightest: { cores: number; folder: string } | undefined;
  for (let folder = `/sys/fs/cgroup${group}`; folder !== "/sys/fs"; folder = dirname(folder)) {
    const [, time, period] = /^(\d+) (\d+)/.exec(read(`${folder}/cpu.max`) ?? "") ?? [];
    const cores = Number(time) / Number(period);
    if (cores < (tightest?.cores ?? Number.POSITIVE_INFINITY)) tightest = { cores, folder };
  }
  return tightest;
}

export function usableCores(): number {
  return Math.min(availableParallelism(), Math.ceil(tightestQuota(readTextIfAny)?.cores ?? Number.POSITIVE_INFINITY));
}

export interface Load {
  /** The cores that went unused, to the nearest whole one. */
  readonly spareCores: number;
  /** Whether someone is being kept from running. */
  readonly isOverloaded: boolean;
}

/** Each reading covers the time since the last. */
export class LoadMeter {
  private readonly quota: ReturnType<typeof tightestQuota>;
  private readonly allowed: readonly (readonly number[])[];
  private last: ReturnType<LoadMeter["sample"]>;

  constructor(
    private readonly read: Read = readTextIfAny,
    private readonly now = (): number => performance.now(),
  ) {
    this.quota = tightestQuota(read);
    const list = /^Cpus_allowed_list:\s*(\S+)/m.exec(read("/proc/self/status") ?? "")?.[1] ?? "0-Infinity";
    this.allowed = list.split(",").map((range) => range.split("-").map(Number));
    this.last = this.sample();
  }

  measure(): Load {
    const [before, after] = [this.last, this.sample()];
    this.last = after;
    const elapsed = after.atMs - before.atMs;
    const unused = after.ownCores - (after.busyMs - before.busyMs) / elapsed;
    const unusedQuota = (this.quota?.cores ?? Number.POSITIVE_INFINITY) - (after.quotaMs - before.quotaMs) / elapsed;
    return {
      spareCores: Math.max(0, Math.round(Math.min(unused, unusedQuota))),
      // One of the runnable threads is the one that asks.
      isOverloaded: after.runnable - 1 > after.allCores || unusedQuota < 0.1,
    };
  }

  private sample(): Record<"atMs" | "busyMs" | "quotaMs" | "ownCores" | "allCores" | "runnable", number> {
    const stat = this.read("/proc/stat") ?? "";
    const cores = [...stat.matchAll(/^cpu(\d+) (\d+) (\d+) (\d+)/gm)].map((line) => line.slice(1).map(Number));
    const own = cores.filter(([core = 0]) => this.allowed.some(([low = 0, high = low]) => low <= core && core <= high));
    const usage = this.quota && /^usage_usec (\d+)/m.exec(this.read(`${this.quota.folder}/cpu.stat`) ?? "")?.[1];
    return {
      atMs: this.now(),
      busyMs: TICK_MS * own.reduce((sum, [, user = 0, niced = 0, system = 0]) => sum + user + niced + system, 0),
      quotaMs: Number(usage ?? 0) / 1000,
      ownCores: own.length,
      allCores: cores.length,
      runnable: Number(/^procs_running (\d+)/m.exec(stat)?.[1] ?? 0),
    };
  }
}
