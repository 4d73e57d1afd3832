/** Usage: npm run bench -- [--chart FILE.svg] [SUITE]... Prints a Markdown table for each suite. */

import { writeFileSync } from "node:fs";
import { cpus } from "node:os";
import { parseArgs } from "node:util";
import { formatDuration } from "../daemon/system/text.js";
import { drawChart } from "./chart.js";
import type { Comparison, Suite } from "./measure.js";

const SUITES: Readonly<Record<string, () => Promise<{ suite: Suite }>>> = {
  hip: () => import("./hip.js"),
  openmp: async () => ({ suite: (await import("./relinks.js")).openMp }),
  debug: async () => ({ suite: (await import("./relinks.js")).debug }),
  growth: () => import("./growth.js"),
  awkward: () => import("./awkward.js"),
  small: () => import("./small.js"),
  daemon: () => import("./daemon.js"),
  ahead: () => import("./ahead.js"),
  "many-objects": () => import("./many-objects.js"),
  images: () => import("./images.js"),
  packages: () => import("./packages.js"),
  bundler: () => import("./bundler.js"),
  "shared-cache": () => import("./shared-cache.js"),
  slurm: () => import("./slurm.js"),
};

const { values, positionals } = parseArgs({ options: { chart: { type: "string" } }, allowPositionals: true });
const names = positionals.length > 0 ? positionals : Object.keys(SUITES);
const unknown = names.filter((name) => !Object.hasOwn(SUITES, name));
if (unknown.length > 0) {
  console.error(`There is no suite ${unknown.join(", ")}. The suites are: ${Object.keys(SUITES).join(", ")}`);
  process.exit(2);
}

const comparisons: Comparison[] = [];
console.log(`${cpus().length} x ${cpus()[0]?.model}, Node ${process.version}`);
for (const name of names) {
  console.log(`\n## ${name}\n\n| Case | offlink | Beside | Its time | Speed-up |\n|---|--:|---|--:|--:|`);
  await (await SUITES[name]?.())?.suite({
    compare: ({ name, offlinkMs, baseline, baselineMs }) => {
      comparisons.push({ name, offlinkMs, baseline, baselineMs });
      const ratio = baselineMs / offlinkMs;
      console.log(
        `| ${name} | ${formatDuration(offlinkMs)} | ${baseline} | ${formatDuration(baselineMs)} | ${ratio.toFixed(ratio < 10 ? 2 : 0)}x |`,
      );
    },
    note: (name, value) => console.log(`| ${name} | ${value} | | | |`),
  });
}
if (values.chart) writeFileSync(values.chart, drawChart(comparisons));
