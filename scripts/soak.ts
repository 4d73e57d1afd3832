/** Usage: npm run soak -- [--links N] [--seed N] */

import { parseArgs } from "node:util";
import { soak } from "../test/support/soak.js";

const { values } = parseArgs({
  options: { links: { type: "string", default: "2000" }, seed: { type: "string", default: "1" } },
});

await soak({
  seed: Number(values.seed),
  linkCount: Number(values.links),
  versionCount: 4,
  checkpointCount: 10,
  log: console.log,
});
console.log("Every output equalled a cold link's.");
