/** What a resident daemon gains, and what it costs while it works and while it waits. */

import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "../client/index.js";
import { formatDuration } from "../daemon/system/text.js";
import { childrenOf, cpuMsOf, isAlive, memoryOf, statusOf, until } from "../test/support/daemon.js";
import { BINDIR, OFFLINK } from "../test/support/sandbox.js";
import { elapsed, median, type Results, type Suite, time } from "./measure.js";
import { Workload } from "./workload.js";

const SHAPE = { language: "hip", files: 24, kernelsPerFile: 16, seed: 6 } as const;

function describeTimes(samples: readonly number[]): string {
  const sorted = samples.toSorted((a, b) => a - b);
  const [middle, high, highest] = [median(sorted), sorted[Math.floor(0.99 * sorted.length)], sorted.at(-1)].map(
    (ms = 0) => (ms < 1 ? `${ms.toFixed(2)} ms` : formatDuration(ms)),
  );
  return `median ${middle}, 99th percentile ${high}, longest ${highest} of ${samples.length}`;
}

async function answersWhileLinking(workload: Workload, results: Results): Promise<void> {
  const { sandbox } = workload;
  const commands = { "`status`": "status", "warm `images`": "images physics0.o" };
  await sandbox.run([OFFLINK], "images physics0.o");
  const samples = Object.entries(commands).map(([name, line]) => ({ name, line, times: [] as number[] }));
  let isLinking = true;
  const link = workload.timeOfflink().finally(() => {
    isLinking = false;
  });
  while (isLinking) {
    for (const { line, times } of samples) times.push(await time(sandbox, [OFFLINK], line));
    await sleep(20);
  }
  await link;
  for (const { name, times } of samples) results.note(`${name} during a cold link`, describeTimes(times));
}

async function idleCosts({ sandbox }: Workload, results: Results): Promise<void> {
  const pid = Number(await sandbox.daemonPid());
  const megabytes = (): string => `${Math.round(memoryOf(pid) / 1e6)} MB`;
  results.note("memory as the link ends", megabytes());
  await sleep(4_000);
  results.note("memory 4 s later", megabytes());
  const idleMs = 4_000 + (await elapsed(() => until("the code generators go", () => childrenOf(pid).length === 0)));
  results.note("code generators gone after", formatDuration(idleMs));
  await sleep(2_000);
  const before = cpuMsOf(pid);
  await sleep(10_000);
  results.note("CPU time in the next 10 s, and memory then", `${cpuMsOf(pid) - before} ms, ${megabytes()}`);
}

async function libraryCalls({ sandbox }: Workload, results: Results): Promise<void> {
  const client = await connect({ cwd: sandbox.folder, env: sandbox.env });
  const times: number[] = [];
  for (let call = 0; call < 2_000; call++) times.push(await elapsed(() => client.images(["app"])));
  client.close();
  results.note("warm `images` through the library", describeTimes(times.slice(1)));
}

async function interrupt(workload: Workload, results: Results): Promise<void> {
  const { sandbox } = workload;
  for (const mode of ["partition", "whole"]) {
    await sandbox.run([OFFLINK], "cache clear");
    const pid = Number(await sandbox.daemonPid());
    const { child } = sandbox.start(
      { env: { OFFLINK_LTO: mode } },
      ["clang++", "-B", BINDIR],
      ...workload.linkArguments("app"),
    );
    await sleep(1_500);
    const before = new Map(childrenOf(pid).map((tool) => [tool, cpuMsOf(tool)]));
    await sleep(100);
    const working = [...before].flatMap(([tool, ms]) => (cpuMsOf(tool) > ms ? tool : []));
    process.kill(-Number(child.pid), "SIGINT");
    const hasStopped = async (): Promise<boolean> =>
      !working.some(isAlive) && (await statusOf(sandbox)).activeCommands === 0;
    const stopMs = await elapsed(() => until("the work stops", hasStopped));
    results.note(`from Ctrl-C until all work has stopped, \`OFFLINK_LTO=${mode}\``, formatDuration(stopMs));
  }
}

export const suite: Suite = (results) =>
  Workload.use(SHAPE, "gfx90a,gfx942", "-O2", async (workload) => {
    workload.sandbox.env.OFFLINK_WATCH = "1";
    await answersWhileLinking(workload, results);
    await idleCosts(workload, results);
    await libraryCalls(workload, results);
    await interrupt(workload, results);
  });
