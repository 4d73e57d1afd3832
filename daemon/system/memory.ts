import { addon } from "./addon.js";

/** V8 collects when it allocates, so an idle process would keep its garbage for good. */
export async function returnMemory(): Promise<void> {
  // Unlike `gc()`, this collection also compacts the heap and shrinks its young generation.
  const { Session } = await import("node:inspector/promises");
  const session = new Session();
  session.connect();
  await session.post("HeapProfiler.collectGarbage");
  session.disconnect();
  addon.trimHeap();
}
