/**
 * What Slurm costs, on a cluster that is this machine: half of the cores work as a Slurm job, and
 * the link is compared with a local one on all of them. What more nodes would save is projected.
 */

import { readFileSync } from "node:fs";
import type { LinkReport } from "../client/report.js";
import { readPlacement } from "../daemon/slurm/placement.js";
import { required } from "../daemon/system/collections.js";
import { formatDuration } from "../daemon/system/text.js";
import { Slurm } from "../test/support/slurm.js";
import { median, type Results, race, type Suite, time } from "./measure.js";
import { AMD_ARCHS, CORES, LARGE_HIP, Workload } from "./workload.js";

const MS_PER_CLOCK_TICK = 10;

/** What the daemon's main thread has used. It deals out every partition, so no cluster makes a link faster than this. */
function mainThreadMs(pid: number): number {
  const [user, system] = readFileSync(`/proc/${pid}/task/${pid}/stat`, "utf8").split(" ").slice(13);
  return (Number(user) + Number(system)) * MS_PER_CLOCK_TICK;
}

/** When the last job ends, if the longest that is left always goes to the first core that is free. */
function makespan(durations: readonly number[], freeAt: number[]): number {
  for (const duration of durations.toSorted((a, b) => b - a)) {
    const earliest = Math.min(...freeAt);
    freeAt[freeAt.indexOf(earliest)] = earliest + duration;
  }
  return Math.max(...freeAt);
}

/** From the first target's first partition to the last one's last. */
function compilingMs({ steps }: LinkReport): number {
  const spans = steps.filter(({ name }) => name === "compile partitions");
  return (
    Math.max(...spans.map((span) => span.startMs + span.durationMs)) - Math.min(...spans.map((span) => span.startMs))
  );
}

async function measure(workload: Workload, slurm: Slurm, results: Results): Promise<void> {
  const { sandbox } = workload;
  const workers = Math.max(1, Math.min(4, CORES >> 1));
  const env = {
    ...{ PATH: `${slurm.bin}:${sandbox.env.PATH}`, OFFLINK_EXECUTOR: "slurm", OFFLINK_SLURM_THRESHOLD: "1" },
    ...{ OFFLINK_SLURM_WORKERS: `${workers}`, OFFLINK_JOBS: `${workers}` },
  };
  let local: { bytes: Buffer; report: LinkReport } | undefined;
  const samples = { serialMs: [] as number[], dealingMs: [] as number[], shares: [] as number[] };
  const times = await race(2, {
    local: async () => {
      const ms = await workload.timeCold({ env: { OFFLINK_JOBS: `${2 * workers}` } });
      local = { bytes: sandbox.read("app"), report: await sandbox.explain("app") };
      samples.serialMs.push(ms - compilingMs(local.report));
      return ms;
    },
    slurm: async () => {
      const ms = await workload.timeCold({ env });
      if (!local?.bytes.equals(sandbox.read("app"))) throw new Error("Slurm changed the program");
      const partitions = (await sandbox.explain("app")).targets.flatMap(({ recompiled }) => recompiled);
      samples.shares.push(partitions.filter(({ node }) => node).length / partitions.length);
      samples.dealingMs.push(mainThreadMs(required(await sandbox.daemonPid())));
      return ms;
    },
    start: () => time(sandbox, [`${slurm.bin}/srun`], required(readPlacement(env)?.seats[0])),
  });
  results.compare({
    name: `cold, with ${workers} of ${2 * workers} cores behind Slurm`,
    ...{ offlinkMs: times.slurm, baseline: "all cores local", baselineMs: times.local },
  });
  results.note("partitions that Slurm compiled", `${Math.round(100 * median(samples.shares))}%`);
  results.note("a worker's start and end", formatDuration(times.start));

  const durations = required(local).report.targets.flatMap(({ recompiled }) => recompiled.map((job) => job.durationMs));
  const total = durations.reduce((sum, duration) => sum + duration, 0);
  const [serialMs, dealingMs] = [median(samples.serialMs), median(samples.dealingMs)];
  results.note(
    `${durations.length} partitions, in all and the longest`,
    [total, Math.max(...durations)].map(formatDuration).join(", "),
  );
  results.note("the rest of the link", formatDuration(serialMs));
  results.note("the daemon's main thread", formatDuration(dealingMs));
  for (const count of [8, 64]) {
    const freeAt = [...Array<number>(2 * workers).fill(0), ...Array<number>(count).fill(times.start)];
    const offlinkMs = serialMs + Math.max(dealingMs, makespan(durations, freeAt));
    const name = `projection for ${count} workers of one core`;
    results.compare({ name, offlinkMs, baseline: "all cores local", baselineMs: times.local });
  }
}

export const suite: Suite = async (results) => {
  const slurm = new Slurm();
  try {
    await slurm.start();
    await Workload.use(LARGE_HIP, AMD_ARCHS, "-O2", (workload) => measure(workload, slurm, results));
  } finally {
    await slurm.stop();
  }
};
