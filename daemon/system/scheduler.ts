import type { Settings } from "./settings.js";

export interface Demand {
  /** Proportional to the time that the job is expected to take. */
  readonly cost: number;
  /** Bytes. */
  readonly memory: number;
}

interface Waiting extends Demand {
  start(): void;
  cancel(reason: unknown): void;
}

/** The jobs of one link. */
export class Lane {
  /** In rising order of cost, once sorted. */
  readonly waiting: Waiting[] = [];
  isSorted = true;
  running = 0;
  finished = 0;
  /** The link's own cap, from `--wrapper-jobs` or the jobserver. */
  private allowance = Number.POSITIVE_INFINITY;

  constructor(
    private readonly scheduler: Scheduler,
    readonly caps: Pick<Settings, "jobs" | "maxMemory">,
    private readonly signal: AbortSignal,
  ) {
    signal.addEventListener("abort", () => {
      for (const job of this.waiting.splice(0)) job.cancel(signal.reason);
      scheduler.wake(this);
    });
  }

  get hasRoom(): boolean {
    return this.running < this.allowance;
  }

  allow(jobs: number): void {
    this.allowance = jobs;
    this.scheduler.wake(this);
  }

  /** `job` must not wait for another job, which might never get a turn. */
  async run<T>(demand: Demand, job: () => Promise<T>): Promise<T> {
    this.signal.throwIfAborted();
    await new Promise<void>((start, cancel) => {
      this.waiting.push({ ...demand, start, cancel });
      this.isSorted = false;
      this.scheduler.wake(this);
    });
    try {
      return await job();
    } finally {
      this.finished++;
      this.scheduler.finish(this, demand);
    }
  }
}

/** Shares cores and memory among all links, and starts the longest job first. */
export class Scheduler {
  private readonly lanes = new Set<Lane>();
  running = 0;
  /** The bytes that the running jobs are expected to need. */
  memory = 0;
  private isAwake = false;

  /** Waits a turn of the event loop, so that jobs that are queued together are ordered together. */
  wake(lane: Lane): void {
    this.lanes.add(lane);
    if (this.isAwake) return;
    this.isAwake = true;
    setImmediate(() => {
      this.isAwake = false;
      while (this.startLongest());
    });
  }

  finish(lane: Lane, demand: Demand): void {
    this.account(lane, demand, -1);
    this.wake(lane);
  }

  private account(lane: Lane, demand: Demand, sign: 1 | -1): void {
    lane.running += sign;
    this.running += sign;
    this.memory += sign * demand.memory;
  }

  private startLongest(): boolean {
    let best: { lane: Lane; job: Waiting } | undefined;
    for (const lane of this.lanes) {
      if (!lane.isSorted) lane.waiting.sort((a, b) => a.cost - b.cost);
      lane.isSorted = true;
      const job = lane.waiting.at(-1);
      if (!job) this.lanes.delete(lane);
      else if (lane.hasRoom && this.running < lane.caps.jobs && job.cost > (best?.job.cost ?? -1)) best = { lane, job };
    }
    if (!best) return false;
    // A job larger than the cap runs alone. Smaller ones do not overtake it, or it might never start.
    if (this.running > 0 && this.memory + best.job.memory > best.lane.caps.maxMemory) return false;
    best.lane.waiting.pop();
    this.account(best.lane, best.job, 1);
    best.job.start();
    return true;
  }
}
