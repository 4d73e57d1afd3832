/** From a link's variables to the srun commands that start its workers. */

import { fileURLToPath } from "node:url";
import { splitWords } from "../inputs/response-files.js";
import { UserError } from "../system/errors.js";
import type { Environment } from "../system/processes.js";
import { parseCount, setting } from "../system/settings.js";

export interface Placement {
  /** srun's arguments, for each worker that the link may have. */
  readonly seats: readonly (readonly string[])[];
  readonly env: Environment;
  /** Work that this machine would finish sooner than this stays here. */
  readonly thresholdMs: number;
}

const DEFAULT_WORKERS = 8;
const MAX_WORKERS = 1024;
const DEFAULT_THRESHOLD_SECONDS = 5;

const WORKER = [process.execPath, fileURLToPath(new URL("worker-main.js", import.meta.url))];
/** They come last, since a worker is one task whose input and output are ours, whatever the user's options say. */
const ONE_TASK = ["--nodes=1", "--ntasks=1", "--mpi=none", "--input=all", "--output=all", "--error=all"];
/** Our own, which hold credentials; Node's; and those by which the caller's own step would shape ours. */
const WITHHELD =
  /^(OFFLINK_|NODE_OPTIONS$|SLURM_(LABELIO|UNBUFFEREDIO|CPU_BIND|MEM_BIND|DISTRIBUTION|NTASKS_PER_|CPUS_PER_TASK|TRES_PER_TASK))/;

/** From Slurm's notation, in which `72(x2),36` is three nodes. */
function coresOfNodes(list: string): number[] {
  return [...list.matchAll(/(\d+)(?:\(x(\d+)\))?/g)].flatMap(([, cores, count = 1]) =>
    Array.from({ length: Number(count) }, () => Number(cores)),
  );
}

/** One step on each node of the allocation, with all of the job's cores there. */
function stepsInAllocation(env: Environment): string[][] {
  const nodes = coresOfNodes(env.SLURM_JOB_CPUS_PER_NODE ?? "1");
  const isInStep = env.SLURM_STEP_ID !== undefined;
  // A batch script runs on the first node, whose cores the link uses anyway.
  const first = env.SLURMD_NODENAME && !isInStep && nodes.length > 1 ? 1 : 0;
  // The caller's own step may hold all the cores, and ours would wait for it for ever.
  const sharing = isInStep ? ["--overlap"] : [];
  return nodes.map((cores, index) => [`--relative=${index}`, `--cpus-per-task=${cores}`, ...sharing]).slice(first);
}

/** Nothing unless the user has asked for Slurm. */
export function readPlacement(env: Environment): Placement | undefined {
  const isSlurm = (text: string): boolean | undefined =>
    ["slurm", "local"].includes(text) ? text === "slurm" : undefined;
  if (!setting(env, "OFFLINK_EXECUTOR", "slurm or local", isSlurm)) return undefined;
  const workers = setting(env, "OFFLINK_SLURM_WORKERS", "a positive whole number", parseCount);
  if (workers && workers > MAX_WORKERS) throw new UserError(`OFFLINK_SLURM_WORKERS: expected at most ${MAX_WORKERS}`);
  const parseSeconds = (text: string): number | undefined => (/^\d+(\.\d+)?$/.test(text) ? Number(text) : undefined);
  const seconds = setting(env, "OFFLINK_SLURM_THRESHOLD", "a number of seconds", parseSeconds);

  // A job for each worker, so that each starts as soon as it fits, and one's end takes no other along.
  const seats = env.SLURM_JOB_ID
    ? stepsInAllocation(env).slice(0, workers ?? MAX_WORKERS)
    : Array.from({ length: workers ?? DEFAULT_WORKERS }, () => splitWords(env.OFFLINK_SLURM_OPTIONS ?? ""));
  return {
    seats: seats.map((options) => ["--job-name=offlink", "--export=ALL", ...options, ...ONE_TASK, ...WORKER]),
    env: Object.fromEntries(Object.entries(env).filter(([name]) => !WITHHELD.test(name))),
    thresholdMs: 1000 * (seconds ?? DEFAULT_THRESHOLD_SECONDS),
  };
}
