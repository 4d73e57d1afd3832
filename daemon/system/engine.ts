import { setFlagsFromString } from "node:v8";

/**
 * V8 expects cores of its own to optimise and collect on, and a link has none to spare. With its
 * defaults those threads take more time than the JavaScript that they serve.
 */
export function tuneEngine(): void {
  // Images count toward the heap's limit, so that each relink would start a full collection.
  setFlagsFromString("--heap-growing-percent=300");
  // An idle daemon's collections would drop the code that the next link runs.
  setFlagsFromString("--no-flush-bytecode");
  // Later versions have a cheaper tier between the two, and lack the budget.
  if (process.versions.node.startsWith("20.")) setFlagsFromString("--interrupt-budget=1000000 --always-sparkplug");
}
