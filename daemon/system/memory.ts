import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { addon } from "./addon.js";

/** V8 collects when it allocates, so an idle process would keep its garbage for good. */
export function returnMemory(): void {
  setFlagsFromString("--expose-gc");
  runInNewContext("gc")({ type: "major", execution: "sync", flavor: "last-resort" });
  addon.trimHeap();
}
