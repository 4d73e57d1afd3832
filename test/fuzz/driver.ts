/**
 * Usage: driver.js MODULE CORPUS SECONDS FAILURE-FILE. Fuzzes a TypeScript target, guided by V8's block coverage:
 * an input that reaches a new block joins the corpus.
 */

import * as fs from "node:fs";
import { Session } from "node:inspector/promises";
import { digestOf } from "../../daemon/system/bytes.js";
import { seededRandom } from "../support/random.js";
import { mutate } from "./mutate.js";

const MAX_RUN_MS = 10_000;
const MAX_INPUT_SIZE = 64 << 10;
/** Asking V8 costs more than a run, so it is asked once for this many, and again for each only if there is news. */
const BATCH_SIZE = 32;

const [moduleName = "", corpus = "", seconds = "", failureFile = ""] = process.argv.slice(2);
const session = new Session();
session.connect();
await session.post("Profiler.enable");
await session.post("Profiler.startPreciseCoverage", { callCount: true, detailed: true });
const { fuzz }: { fuzz(data: Buffer): unknown } = await import(`./${moduleName}.js`);

// Each input is in this file while it runs, as a sanitiser ends the process without warning.
const current = fs.openSync(failureFile, "w");
const reached = new Set<string>();
let runs = 0;

async function run(input: Buffer): Promise<void> {
  fs.writeSync(current, input, 0, input.length, 0);
  fs.ftruncateSync(current, input.length);
  const start = process.cpuUsage();
  await fuzz(input);
  const { user, system } = process.cpuUsage(start);
  if (user + system > 1000 * MAX_RUN_MS) throw new Error(`an input took more than ${MAX_RUN_MS} ms`);
  runs++;
}

/** Since the last call. */
async function newBlocks(): Promise<string[]> {
  const { result } = await session.post("Profiler.takePreciseCoverage");
  return result
    .filter(({ url }) => /\/dist\/(daemon|client)\//.test(url))
    .flatMap(({ scriptId, functions }) =>
      functions.flatMap(({ ranges }) =>
        ranges.flatMap(({ startOffset, count }) => (count > 0 ? `${scriptId}:${startOffset}` : [])),
      ),
    )
    .filter((block) => !reached.has(block));
}

async function addsCoverage(input: Buffer): Promise<boolean> {
  await run(input);
  const blocks = await newBlocks();
  for (const block of blocks) reached.add(block);
  return blocks.length > 0;
}

const inputs: Buffer[] = fs.readdirSync(corpus).map((name) => fs.readFileSync(`${corpus}/${name}`));
for (const input of inputs) await addsCoverage(input);

const random = seededRandom(Date.now());
const usageAtStart = process.cpuUsage();
for (const end = Date.now() + 1000 * Number(seconds); Date.now() < end; ) {
  const batch = Array.from({ length: BATCH_SIZE }, () => mutate(inputs, random).subarray(0, MAX_INPUT_SIZE));
  for (const input of batch) await run(input);
  const news = await newBlocks();
  for (const input of news.length > 0 ? batch : []) {
    if (!(await addsCoverage(input))) continue;
    inputs.push(input);
    fs.writeFileSync(`${corpus}/${digestOf(input).slice(0, 16)}`, input);
  }
  for (const block of news) reached.add(block);
}
fs.rmSync(failureFile);
const { user, system } = process.cpuUsage(usageAtStart);
const cpuSeconds = ((user + system) / 1e6).toFixed(1);
console.log(`${runs} runs in ${cpuSeconds} s of CPU, ${reached.size} blocks reached, ${inputs.length} inputs kept`);
