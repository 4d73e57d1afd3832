import { setImmediate } from "node:timers/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { Lane, Scheduler } from "../dist/daemon/system/scheduler.js";

const jobs = fc.array(fc.record({ cost: fc.nat(1000), memory: fc.integer({ min: 1, max: 120 }), link: fc.nat(2) }));

test("jobs of all links start longest first, within the caps on jobs and memory", async () => {
  const property = fc.asyncProperty(jobs, fc.integer({ min: 1, max: 4 }), async (all, cap) => {
    const scheduler = new Scheduler();
    const lanes = [0, 1, 2].map(() => new Lane(scheduler, { jobs: cap, maxMemory: 100 }, new AbortController().signal));
    const started: number[] = [];
    const running = new Set<(typeof all)[number]>();
    const run = async (job: (typeof all)[number]) => {
      started.push(job.cost);
      running.add(job);
      expect(running.size).toBeLessThanOrEqual(cap);
      // A job that is larger than the cap runs alone.
      if (running.size > 1) expect([...running].reduce((sum, { memory }) => sum + memory, 0)).toBeLessThanOrEqual(100);
      for (let turns = job.cost % 4; turns > 0; turns--) await setImmediate();
      running.delete(job);
    };
    await Promise.all(all.map((job) => lanes[job.link].run(job, () => run(job))));
    expect(started).toEqual(all.map(({ cost }) => cost).sort((a, b) => b - a));
  });
  await fc.assert(property, { seed: 1 });
});
