/**
 * Compiles a link's partitions on a cluster as well as here. Each job waits in two lanes, this
 * machine's and the workers', and runs in whichever gives it a turn first. So the longest job is
 * always next, and a link whose workers are still in the queue, or never come, loses nothing.
 */

import type { Workshop } from "../device/workshop.js";
import { type CompileJob, compileHere, type Execution, type Executor, localExecutor } from "../partition/executor.js";
import { Lane, Scheduler } from "../system/scheduler.js";
import { Crew } from "./crew.js";
import type { Setup } from "./messages.js";
import { type Placement, readPlacement } from "./placement.js";
import type { Worker } from "./worker.js";

/** The speed that is assumed until the link's own partitions have shown theirs. */
const FIRST_GUESS = { cost: 200_000, ms: 300 };
/** A partition that two workers have died of may be what kills them. */
const MAX_LOSSES = 2;
/** An order is one string, and those end at 512 MB. */
const MAX_PORTABLE_COST = 128 << 20;
/** This much work is sent ahead, so that no core waits for srun's relaying. More would hold up the end. */
const SENT_AHEAD_MS = 250;
const MAX_JOBS_PER_CORE = 8;
const REVIEW_MS = 50;
/** Workers are given back after this long with nothing to do, as when one large partition is left. */
const MAX_IDLE_MS = 30_000;

function setupOf({ compiler: { shop, ...compiler }, equipment: { ptxasIdentity, files } }: CompileJob): Setup {
  const { library, digest } = compiler.generation;
  return {
    ...compiler,
    ptxasIdentity,
    digests: [[library, digest], ...files.map((file) => [file.fingerprint.path, file.digest] as const)],
    variables: { LD_LIBRARY_PATH: shop.env.LD_LIBRARY_PATH, PTXAS_FLAGS: shop.env.PTXAS_FLAGS },
  };
}

class SlurmExecutor implements Executor {
  /** The targets that are being linked. */
  users = 0;

  private readonly crew: Crew;
  private readonly closing = new AbortController();
  /** Each worker keeps to its own memory. */
  private readonly lane = new Lane(new Scheduler(), { jobs: Infinity, maxMemory: Infinity }, this.closing.signal);
  private readonly timer = setInterval(() => this.review(), REVIEW_MS);
  private readonly loads = new WeakMap<Worker, number>();
  private readonly backlog = { count: 0, cost: 0 };
  private readonly done = { ...FIRST_GUESS };
  private lastWantedAt = performance.now();
  private jobsPerCore = 1;

  constructor(
    private readonly placement: Placement,
    private readonly shop: Workshop,
  ) {
    this.crew = new Crew(placement, shop, () => this.admit());
    this.admit();
    shop.signal.addEventListener("abort", () => this.close());
  }

  async compile(job: CompileJob): Promise<Execution> {
    const isPortable = !job.keep && job.demand.cost <= MAX_PORTABLE_COST;
    for (let losses = 0; isPortable && losses < MAX_LOSSES; losses++) {
      const execution = await this.offer(job);
      if (!execution) continue;
      this.done.cost += job.demand.cost;
      this.done.ms += execution.durationMs;
      return execution;
    }
    // What fails on a worker ends here too, so an error always reads as that of a local link.
    return localExecutor(this.shop.lane).compile(job);
  }

  close(): void {
    clearInterval(this.timer);
    this.closing.abort();
    this.crew.dismiss(() => true);
  }

  /** Nothing if it went to a worker that was lost. */
  private offer(job: CompileJob): Promise<Execution | undefined> {
    const { demand } = job;
    this.backlog.count++;
    this.backlog.cost += demand.cost;
    let isTaken = false;
    return new Promise((resolve, reject) => {
      const takenBy = (run: (job: CompileJob) => Promise<Execution | undefined>) => async (): Promise<void> => {
        if (isTaken) return;
        isTaken = true;
        this.backlog.count--;
        this.backlog.cost -= demand.cost;
        await run(job).then(resolve, reject);
      };
      // A lane fails only for a cancelled link, and whoever runs the job then says so when it has stopped.
      const cancel = (error: unknown): unknown => isTaken || reject(error);
      this.shop.lane.run(demand, takenBy(compileHere)).catch(cancel);
      this.lane.run(demand, takenBy(this.send.bind(this))).catch(cancel);
    });
  }

  private async send(job: CompileJob): Promise<Execution | undefined> {
    const loadOf = (worker: Worker): number => this.loads.get(worker) ?? 0;
    const [worker] = this.crew.workers
      .filter(({ cores }) => cores > 0)
      .sort((a, b) => loadOf(a) / a.cores - loadOf(b) / b.cores);
    if (!worker) return undefined;
    this.jobsPerCore = Math.min(MAX_JOBS_PER_CORE, Math.ceil(SENT_AHEAD_MS / this.expectedMs(job.demand.cost)));
    this.admit();
    this.loads.set(worker, loadOf(worker) + 1);
    try {
      return await worker.run({
        setup: setupOf(job),
        demand: job.demand,
        task: await job.prepare(),
      });
    } finally {
      this.loads.set(worker, loadOf(worker) - 1);
    }
  }

  private expectedMs(cost: number): number {
    return (cost * this.done.ms) / this.done.cost;
  }

  private admit(): void {
    const cores = this.crew.workers.reduce((sum, worker) => sum + worker.cores, 0);
    this.lane.allow(this.jobsPerCore * cores);
  }

  private review(): void {
    const { count, cost } = this.backlog;
    if (count > 0) this.lastWantedAt = performance.now();
    if (count > 0 && this.expectedMs(cost) / this.shop.settings.jobs >= this.placement.thresholdMs) {
      this.crew.grow(count - this.crew.workers.filter(({ cores }) => cores === 0).length);
    } else if (performance.now() - this.lastWantedAt > MAX_IDLE_MS) {
      this.crew.dismiss((worker) => !this.loads.get(worker));
      this.admit();
    }
  }
}

const executors = new WeakMap<Workshop, SlurmExecutor>();

/** The targets of one link share its workers, which are given back when the last has finished. */
export async function withExecutor<T>(shop: Workshop, work: (executor: Executor) => Promise<T>): Promise<T> {
  const placement = readPlacement(shop.env);
  if (!placement) return work(localExecutor(shop.lane));
  const executor = executors.get(shop) ?? new SlurmExecutor(placement, shop);
  executors.set(shop, executor);
  executor.users++;
  try {
    return await work(executor);
  } finally {
    if (--executor.users === 0) {
      executors.delete(shop);
      executor.close();
    }
  }
}
