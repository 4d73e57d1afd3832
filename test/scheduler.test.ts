import { setImmediate } from "node:timers/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { Batcher } from "../dist/daemon/system/batcher.js";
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

function batcherFor(cores: number, signal = new AbortController().signal) {
  const batches: number[][] = [];
  const batcher = new Batcher<number, number>(new Lane(new Scheduler(), { jobs: cores, maxMemory: 100 }, signal), {
    maxSize: 50,
    demandOf: (size) => ({ cost: size, memory: 1 }),
    run: async (sizes) => {
      batches.push([...sizes]);
      if (sizes.includes(13)) throw new Error("unlucky");
      return sizes.map((size) => -size);
    },
  });
  return { batches, addAll: (sizes: number[]) => Promise.allSettled(sizes.map((size) => batcher.add(size, size))) };
}

test("in a batch each job gets its own result, and fails only by its own fault", async () => {
  const sizes = fc.array(fc.integer({ min: 1, max: 60 }), { maxLength: 200, size: "max" });
  const property = fc.asyncProperty(sizes, fc.integer({ min: 1, max: 4 }), async (all, cores) => {
    const { batches, addAll } = batcherFor(cores);
    const outcomes = (await addAll(all)).map((result) => ("value" in result ? result.value : result.reason.message));
    expect(outcomes).toEqual(all.map((size) => (size === 13 ? "unlucky" : -size)));
    for (const batch of batches.filter(({ length }) => length > 1))
      expect(batch.reduce((sum, size) => sum + size)).toBeLessThanOrEqual(50);
  });
  await fc.assert(property, { seed: 1 });
});

test("batches shrink toward the end, and a few jobs each get a core", async () => {
  const [many, few] = [batcherFor(2), batcherFor(4)];
  await Promise.all([many.addAll(Array(30).fill(10)), few.addAll([1, 1, 1, 1])]);
  expect(many.batches.map(({ length }) => length)).toEqual([5, 5, 5, 3, 3, 2, 1, 1, 1, 1, 1, 1, 1]);
  expect(few.batches).toEqual([[1], [1], [1], [1]]);
});

test("a cancelled link's batches never start", async () => {
  const cancel = new AbortController();
  const { batches, addAll } = batcherFor(1, cancel.signal);
  const outcomes = addAll(Array(20).fill(1));
  cancel.abort("gone");
  expect(await outcomes).toEqual(Array(20).fill({ status: "rejected", reason: "gone" }));
  expect(batches).toEqual([]);
});
