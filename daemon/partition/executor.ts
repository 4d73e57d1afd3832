/** Where partitions are compiled. Every executor runs `compilePartitions`, so all give the same bytes. */

import type { DigestedFile } from "../cache/file-digests.js";
import type { Dependencies } from "../device/dependencies.js";
import { Batcher } from "../system/batcher.js";
import { allInOrder, getOrCreate, required } from "../system/collections.js";
import type { Demand, Lane } from "../system/scheduler.js";
import {
  type CompileContext,
  type Compiled,
  type Compiler,
  compilePartitions,
  type KeepStage,
  type Task,
} from "./compile.js";

/** What another machine must have alike, beside the compiler's libLLVM, to give the same code. */
export interface Equipment {
  readonly ptxasIdentity: readonly string[] | undefined;
  /** Those that options name. */
  readonly files: readonly DigestedFile[];
}

export function equipmentOf({ toolIdentities, libraries, files }: Dependencies): Equipment {
  // What the libraries give is in the recipes.
  const libraryPaths = new Set(libraries.flatMap(({ fingerprints }) => fingerprints.map(({ path }) => path)));
  return {
    ptxasIdentity: toolIdentities.ptxas,
    files: files.filter(({ fingerprint }) => !libraryPaths.has(fingerprint.path)),
  };
}

export interface CompileJob {
  readonly demand: Demand;
  readonly compiler: Compiler<CompileContext>;
  readonly equipment: Equipment;
  readonly keep: KeepStage | undefined;
  /** Called only when the job has its turn, since the texts of all partitions might not fit in memory. */
  prepare(): Promise<Task>;
}

export interface Execution {
  readonly compiled: Compiled;
  readonly durationMs: number;
  /** The cluster's node that did it, or null for this process. */
  readonly node: string | null;
}

export interface Executor {
  compile(job: CompileJob): Promise<Execution>;
}

type ReadyJob = Omit<CompileJob, "demand" | "equipment">;

/** In bytes of IR. This takes about a third of a second, which is the most that a stopped link throws away. */
const MAX_BATCH_SIZE = 192 << 10;

/** For partitions of `size` bytes of IR. */
export function demandOf(size: number): Demand {
  return { cost: size, memory: (50 << 20) + 50 * size };
}

/** For jobs of one compiler that have their turn. They divide its time by their sizes. */
async function compileTogether(jobs: readonly ReadyJob[]): Promise<Execution[]> {
  const start = performance.now();
  const tasks = await allInOrder(jobs.map(async ({ prepare, keep }) => ({ ...(await prepare()), keep })));
  const results = await compilePartitions(tasks, required(jobs[0]).compiler);
  const sizes = tasks.map(({ text }) => text.length);
  const msPerByte = (performance.now() - start) / sizes.reduce((sum, size) => sum + size);
  return results.map((compiled, index) => ({ compiled, durationMs: msPerByte * required(sizes[index]), node: null }));
}

/** For a job that has its turn. */
export async function compileHere(job: ReadyJob): Promise<Execution> {
  return required((await compileTogether([job]))[0]);
}

export function localExecutor(lane: Lane): Executor {
  const batchers = new Map<CompileJob["compiler"], Batcher<ReadyJob, Execution>>();
  const create = (): Batcher<ReadyJob, Execution> =>
    new Batcher(lane, { maxSize: MAX_BATCH_SIZE, demandOf, run: compileTogether });
  return { compile: (job) => getOrCreate(batchers, job.compiler, create).add(job, job.demand.cost) };
}
