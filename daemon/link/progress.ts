import type { Caller } from "../system/caller.js";
import type { Lane } from "../system/scheduler.js";

const QUIET_FOR_MS = 2_000;
const REFRESH_MS = 250;
const CLEAR_LINE = "\r\x1b[K";

/** Shows one line of progress on a terminal while `work` takes long, and nothing on a pipe. */
export async function withProgress<T>(caller: Caller, lane: Lane, work: () => Promise<T>): Promise<T> {
  if (!caller.stderrIsTerminal || caller.env.TERM === "dumb") return work();
  const start = performance.now();
  let isShown = false;
  const timer = setInterval(() => {
    const elapsed = performance.now() - start;
    if (elapsed < QUIET_FOR_MS) return;
    isShown = true;
    const total = lane.finished + lane.running + lane.waiting.length;
    caller.write(
      2,
      `${CLEAR_LINE}offlink: linking device code, ${lane.finished} of ${total} jobs done, ${Math.floor(elapsed / 1000)} s`,
    );
  }, REFRESH_MS);
  try {
    return await work();
  } finally {
    clearInterval(timer);
    if (isShown) caller.write(2, CLEAR_LINE);
  }
}
