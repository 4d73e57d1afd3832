/** Builds examples/demo, then edits and relinks it with offlink and with the stock wrapper. Needs no GPU. */

import * as fs from "node:fs";
import { join } from "node:path";
import table from "text-table";
import { time } from "../bench/measure.js";
import type { LinkReport } from "../client/report.js";
import { hostOpenMp } from "../test/support/languages.js";
import { BINDIR, Sandbox, words } from "../test/support/sandbox.js";
import { projectRoot } from "./toolchains.js";

const EXAMPLE = join(projectRoot, "examples/demo");
const LANGUAGE = hostOpenMp("-O2 -foffload-lto");
const EDITS = [
  { name: "host edit", file: "main.cpp", from: "Integrals over", to: "Areas under curves on" },
  { name: "kernel edit", file: "polynomials.cpp", from: "3 * x * x", to: "6 * x * x" },
] as const;

const files = fs.readdirSync(EXAMPLE);
const sandbox = new Sandbox(22, Object.fromEntries(files.map((name) => [name, fs.readFileSync(join(EXAMPLE, name))])));

function describeWork({ outcome, reason, targets: [target] }: LinkReport): string {
  if (outcome !== "linked" || !target) throw new Error(`offlink did not do the link: ${reason}`);
  if (target.isReused) return "reused the image";
  if (target.wholeProgramReason) return `linked the whole image, as ${target.wholeProgramReason}`;
  return `compiled ${target.recompiled.length} of ${target.partitionCount} partitions`;
}

let shownLines: readonly string[] = [];

/** Links both ways, runs both programs, and shows what is new in their output. Returns a row of the table. */
async function linkAndRun(name: string, linkArguments: readonly string[]): Promise<string[]> {
  const stockMs = await time(sandbox, "clang++", linkArguments, "-o stock");
  const offlinkMs = await time(sandbox, ["clang++", "-B", BINDIR], linkArguments, "-o app");
  const printed = await sandbox.run("./app");
  if (printed !== (await sandbox.run("./stock"))) throw new Error(`the two programs disagree after the ${name}`);
  const lines = printed.trimEnd().split("\n");
  for (const line of lines.filter((each) => !shownLines.includes(each))) console.log(`  | ${line}`);
  shownLines = lines;
  return [name, `${stockMs.toFixed(0)} ms`, `${offlinkMs.toFixed(0)} ms`, describeWork(await sandbox.explain("app"))];
}

try {
  console.log(`Compiling a copy of examples/demo with ${sandbox.llvm}/bin/clang. Its kernels run on this CPU.`);
  const objects = await sandbox.compile(LANGUAGE.compile, ...files.filter((name) => name.endsWith(".cpp")));
  const linkArguments = words([...LANGUAGE.link, "-fuse-ld=lld", objects]);
  console.log(`\nclang++ -B "$(offlink bindir)" ${linkArguments.join(" ")} -o app && ./app`);
  const rows = [await linkAndRun("first link", linkArguments)];
  for (const { name, file, from, to } of EDITS) {
    console.log(`\nA ${name}: in ${file}, "${from}" becomes "${to}"`);
    sandbox.edit(file, from, to);
    await sandbox.compile(LANGUAGE.compile, file);
    rows.push(await linkAndRun(name, linkArguments));
  }
  console.log(`\n${table([["", "stock", "offlink", ""], ...rows], { align: ["l", "r", "r", "l"] })}`);
  console.log("\nBoth programs printed the same each time. The first link also starts the daemon and probes clang.");
} finally {
  await sandbox.dispose();
}
