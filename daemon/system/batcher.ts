/**
 * Gives a lane's small jobs their turns in batches. A compiler leaves nothing else in a core's
 * caches, so the first job of a turn costs the daemon several times what each further one does.
 */

import { required } from "./collections.js";
import type { Demand, Lane } from "./scheduler.js";

export interface BatchRules<Job, Result> {
  /** Of a batch of several, in the unit of the jobs' sizes. */
  readonly maxSize: number;
  demandOf(size: number): Demand;
  /** Each result must be what its job would give alone. */
  run(jobs: readonly Job[]): Promise<readonly Result[]>;
}

interface Entry<Job, Result> {
  readonly job: Job;
  readonly size: number;
  resolve(result: Result): void;
  reject(error: unknown): void;
}

/** Batches shrink to this share of a core's part of what is left, so that the cores finish together. */
const SHARE_OF_REST = 0.5;

export class Batcher<Job, Result> {
  private readonly added: Entry<Job, Result>[] = [];

  constructor(
    private readonly lane: Lane,
    private readonly rules: BatchRules<Job, Result>,
  ) {}

  /** Jobs that are added in one turn of the event loop may share a batch. */
  add(job: Job, size: number): Promise<Result> {
    if (this.added.length === 0) setImmediate(() => this.queueAll());
    return new Promise((resolve, reject) => this.added.push({ job, size, resolve, reject }));
  }

  private queueAll(): void {
    const entries = this.added.splice(0).sort((a, b) => a.size - b.size);
    let rest = entries.reduce((sum, { size }) => sum + size, 0);
    for (let first = entries.pop(); first; first = entries.pop()) {
      const limit = Math.min(this.rules.maxSize, (SHARE_OF_REST * rest) / this.lane.caps.jobs);
      const batch = [first];
      let { size } = first;
      for (let next = entries.at(-1); next && size + next.size <= limit; next = entries.at(-1)) {
        batch.push(required(entries.pop()));
        size += next.size;
      }
      rest -= size;
      this.queue(batch, size);
    }
  }

  private async queue(batch: readonly Entry<Job, Result>[], size: number): Promise<void> {
    const { lane, rules } = this;
    try {
      const results = await lane.run(rules.demandOf(size), () => rules.run(batch.map(({ job }) => job)));
      for (const [index, { resolve }] of batch.entries()) resolve(results[index] as Result);
    } catch (error) {
      // Who shared a batch is chance, and must not decide which job fails.
      if (batch.length > 1) for (const entry of batch) this.queue([entry], entry.size);
      else batch[0]?.reject(error);
    }
  }
}
