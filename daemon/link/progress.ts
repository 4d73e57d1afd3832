import type { Caller } from "../system/caller.js";
import type { Lane } from "../system/scheduler.js";

const QUIET_FOR_MS = 2_000;
const REFRESH_MS = 250;
const CLEAR_LINE = "\r\x1b[K";

/** Tells a client that has asked how `work` is going. A terminal gets one line once it takes long, and a pipe nothing. */
export async function withProgress<T>(caller: Caller, lane: Lane, work: () => Promise<T>): Promise<T> {
  const isTerminal = caller.stderrIsTerminal && caller.env.TERM !== "dumb";
  if (!isTerminal && !caller.onProgress) return work();
  const start = performance.now();
  let isShown = false;
  const report = (): void => {
    const total = lane.finished + lane.running + lane.waiting.length;
    caller.onProgress?.({ finished: lane.finished, total });
    const elapsed = performance.now() - start;
    if (!isTerminal || elapsed < QUIET_FOR_MS) return;
    isShown = true;
    caller.write(
      2,
      `${CLEAR_LINE}offlink: linking device code, ${lane.finished} of ${total} jobs done, ${Math.floor(elapsed / 1000)} s`,
    );
  };
  const timer = setInterval(report, REFRESH_MS);
  try {
    return await work();
  } finally {
    clearInterval(timer);
    report();
    if (isShown) caller.write(2, CLEAR_LINE);
  }
}
