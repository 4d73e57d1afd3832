import { setTimeout as sleep } from "node:timers/promises";
import type { Caller } from "../system/caller.js";
import type { Lane } from "../system/scheduler.js";

const POLL_INTERVAL_MS = 20;

/** The paths by which the client can reach the jobserver's pipe. The last option in MAKEFLAGS counts. */
function jobserverPipe(makeFlags: string): [read: string, write: string] | undefined {
  const option = [...makeFlags.matchAll(/--jobserver-(?:auth|fds)=((?:\\.|\S)+)/g)].at(-1)?.[1] ?? "";
  const fifo = /^fifo:(.+)/.exec(option)?.[1]?.replace(/\\(.)/g, "$1");
  if (fifo) return [fifo, fifo];
  const [, read, write] = /^(\d+),(\d+)$/.exec(option) ?? [];
  return read && write ? [`/proc/self/fd/${read}`, `/proc/self/fd/${write}`] : undefined;
}

/** Runs `work` with one job for the slot that make gave the link, and one more for each token that is free. */
export async function underJobserver<T>(caller: Caller, lane: Lane, work: () => Promise<T>): Promise<T> {
  const pipe = jobserverPipe(caller.env.MAKEFLAGS ?? "");
  if (!pipe) return work();

  let jobs = 1;
  let isDone = false;
  lane.allow(jobs);
  const gatherTokens = async (): Promise<void> => {
    for (; !isDone; await sleep(POLL_INTERVAL_MS)) {
      const wanted = Math.min(lane.caps.jobs, lane.running + lane.waiting.length) - jobs;
      if (wanted <= 0) continue;
      jobs += await caller.takeTokens(...pipe, wanted);
      lane.allow(jobs);
    }
  };
  // It fails only when the client has gone, which ends the work too.
  const gathering = gatherTokens().catch(() => {});
  try {
    return await work();
  } finally {
    isDone = true;
    await gathering;
    caller.returnTokens();
  }
}
