/** Where partitions are compiled. Every executor runs `compilePartition`, so all give the same bytes. */

import type { DigestedFile } from "../cache/file-digests.js";
import type { Dependencies } from "../device/dependencies.js";
import type { Demand, Lane } from "../system/scheduler.js";
import {
  type CompileContext,
  type Compiled,
  type Compiler,
  compilePartition,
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

/** For a job that has its turn. */
export async function compileHere(job: Omit<CompileJob, "demand" | "equipment">): Promise<Execution> {
  const start = performance.now();
  const compiled = await compilePartition(await job.prepare(), job.compiler, job.keep);
  return { compiled, durationMs: performance.now() - start, node: null };
}

export function localExecutor(lane: Lane): Executor {
  return { compile: (job) => lane.run(job.demand, () => compileHere(job)) };
}
