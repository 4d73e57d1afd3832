// Node takes longer to load a hundred small modules than offlink takes to link, so the daemon runs
// from a few large ones. The packages stay where npm put them.

import { readdirSync } from "node:fs";
import { build } from "rolldown";

const starts = readdirSync("dist/daemon", { recursive: true }).filter((name) =>
  /(\bmain|\/pool-worker)\.js$/.test(name),
);

await build({
  input: starts.map((name) => `dist/daemon/${name}`),
  platform: "node",
  external: (name) => !/^(\.|\/|dist\/)/.test(name),
  output: {
    dir: "dist/daemon/bundle",
    // Each group takes in all that it imports.
    codeSplitting: {
      groups: [
        { name: "pool", test: /daemon\/system\/(pool|collections)\.js$/, priority: 2 },
        { name: "link", test: /daemon\/link\/\w+\.js$/, priority: 1 },
      ],
    },
  },
});
