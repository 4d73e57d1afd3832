import { createRequire } from "node:module";
import { availableParallelism } from "node:os";
import type { Piscina } from "piscina";
import { ERROR_CLASSES } from "./errors.js";
import { log } from "./log.js";

export interface PoolTask {
  moduleUrl: string;
  name: string;
  args: unknown[];
}

export type PoolResult = { value: unknown } | { errorName: string; message: string };

/** The threads only scan, hash and slice, and each costs memory. Compiling happens in processes. */
const MAX_THREADS = 8;
const SPARE_THREAD_LIFE_MS = 60_000;
/** About what it costs to start the threads and load their code. */
const THREAD_START_MS = 150;

/** By module and name. A thread fills its own as it loads the modules. */
export const tasks = new Map<string, (...args: never[]) => unknown>();

let pool: Piscina | undefined;
let mainThreadBudgetMs = 0;

/** For a process with one client, which nobody else waits behind. Its first tasks run where they are, and are often all. */
export function delayPool(): void {
  mainThreadBudgetMs = THREAD_START_MS;
}

/** Starting a thread takes longer than a small link, so a caller may start it ahead of need. */
export function startPool(): Piscina {
  // Required late, as the workers load this module too and need no pool of their own.
  const { Piscina }: typeof import("piscina") = createRequire(import.meta.url)("piscina");
  pool ??= new Piscina({
    filename: new URL("./pool-worker.js", import.meta.url).href,
    minThreads: 1,
    maxThreads: Math.max(2, Math.min(MAX_THREADS, availableParallelism())),
    idleTimeout: SPARE_THREAD_LIFE_MS,
    maxQueue: Number.POSITIVE_INFINITY,
    atomics: "disabled",
    recordTiming: false,
    resourceLimits: { maxYoungGenerationSizeMb: 8, maxOldGenerationSizeMb: 8192 },
  }).on("error", (error) => log(`a thread failed: ${error?.stack}`));
  return pool;
}

/** Ends the threads once their tasks are done, which returns their memory, and starts a fresh one. */
export async function restartPool(): Promise<void> {
  const used = pool;
  pool = undefined;
  startPool();
  await used?.close();
}

/** A version of `task` that runs in the pool. Call it at the top level of the module at `moduleUrl`. */
export function pooled<Args extends unknown[], Result>(
  moduleUrl: string,
  task: (...args: Args) => Result,
): (...args: Args) => Promise<Awaited<Result>> {
  tasks.set(moduleUrl + task.name, task as never);
  return async (...args: Args): Promise<Awaited<Result>> => {
    if (mainThreadBudgetMs > 0) {
      const start = performance.now();
      try {
        return task(...args) as Awaited<Result>;
      } finally {
        mainThreadBudgetMs -= performance.now() - start;
      }
    }
    const result: PoolResult = await (pool ?? startPool()).run({ moduleUrl, name: task.name, args } satisfies PoolTask);
    if ("value" in result) return result.value as Awaited<Result>;
    throw new ERROR_CLASSES[result.errorName as keyof typeof ERROR_CLASSES](result.message);
  };
}
