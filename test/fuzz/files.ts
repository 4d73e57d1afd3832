/** The fuzz target for the TypeScript that reads binaries. Bad input must end in an error that names it, never in another. */

import { ftruncateSync, writeSync } from "node:fs";
import { writeArchive } from "../../daemon/images/archive.js";
import { hostOfObjectBundle, writeObjectBundle } from "../../daemon/images/object-bundle.js";
import { scanFiles } from "../../daemon/inputs/scan.js";
import { runBundlerHere } from "../../daemon/inspect/bundler.js";
import { type BundlerJob, parseBundlerJob } from "../../daemon/inspect/bundler-job.js";
import { extractHere } from "../../daemon/inspect/extract.js";
import { listFiles } from "../../daemon/inspect/listing.js";
import { addon } from "../../daemon/system/addon.js";
import { errorCode, Handoff, UserError } from "../../daemon/system/errors.js";
import { parseGpu } from "../../daemon/targets/gpu.js";
import { choose } from "../../daemon/targets/selection.js";

const TARGET = "hip-amdgcn-amd-amdhsa--gfx90a";
const file = addon.memoryFile();
const path = `/proc/${process.pid}/fd/${file}`;
const user = { cwd: "/", umask: 0 };
const gpus = ["gfx90a", "sm_90"].map(parseGpu);

async function list(depth: "kernels" | "samples"): Promise<void> {
  const [listing] = await listFiles([path], depth);
  for (const { images, isRelocatable } of listing?.value.containers ?? []) {
    for (const gpu of gpus) choose(images, gpu, isRelocatable);
  }
}

function unbundle(type: string): (data: Buffer) => unknown {
  const args = ["--unbundle", `--type=${type}`, `--targets=${TARGET}`, "--input=-", "--output=-"];
  return (standardInput) => runBundlerHere(parseBundlerJob(args, {}) as BundlerJob, { ...user, standardInput });
}

const READERS: readonly ((data: Buffer) => unknown)[] = [
  () => list("kernels"),
  () => list("samples"),
  () => scanFiles([path]),
  () => extractHere({ file: path, bundle: true }, user, new Uint8Array(1)),
  unbundle("o"),
  unbundle("a"),
  (contents) => writeArchive([{ name: "member.o", contents }]),
  (contents) => writeObjectBundle(contents, [{ id: TARGET, contents }]),
  hostOfObjectBundle,
];

export async function fuzz(data: Buffer): Promise<void> {
  // Its members would be files of this machine.
  if (data.includes("!<thin>")) return;
  ftruncateSync(file);
  writeSync(file, data, 0, data.length, 0);
  for (const read of READERS) {
    try {
      await read(data);
    } catch (error) {
      if (!(error instanceof UserError || error instanceof Handoff || errorCode(error) === "EFORMAT")) throw error;
    }
  }
}
