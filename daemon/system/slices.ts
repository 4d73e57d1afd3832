import { setImmediate as nextTurn } from "node:timers/promises";

const SLICE_MS = 5;

let slice: { readonly start: number; readonly ended: Promise<void> } | undefined;

function isSliceOver(): boolean {
  return slice !== undefined && performance.now() - slice.start > SLICE_MS;
}

/** For each of many small steps on the main thread, which together would keep other clients waiting. */
export async function inSlice<T>(step: () => T): Promise<T> {
  while (isSliceOver()) await slice?.ended;
  slice ??= {
    start: performance.now(),
    ended: nextTurn().then(() => {
      slice = undefined;
    }),
  };
  return step();
}

export async function mapInSlices<T, U>(items: readonly T[], step: (item: T) => U): Promise<U[]> {
  const results: U[] = [];
  const fillSlice = (): void => {
    do results.push(step(items[results.length] as T));
    while (results.length < items.length && !isSliceOver());
  };
  while (results.length < items.length) await inSlice(fillSlice);
  return results;
}
