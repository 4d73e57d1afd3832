import { setImmediate as nextTurn } from "node:timers/promises";

const SLICE_MS = 5;

let slice: { readonly start: number; readonly ended: Promise<void> } | undefined;

/** For each of many small steps on the main thread, which together would keep other clients waiting. */
export async function inSlice<T>(step: () => T): Promise<T> {
  while (slice && performance.now() - slice.start > SLICE_MS) await slice.ended;
  slice ??= {
    start: performance.now(),
    ended: nextTurn().then(() => {
      slice = undefined;
    }),
  };
  return step();
}
