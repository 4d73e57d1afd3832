/** The fuzz target for the TypeScript that reads binaries. Bad input must end in an error that names it, never in another. */

import { ftruncateSync, writeSync } from "node:fs";
import { writeArchive } from "../../daemon/images/archive.js";
import { hostOfObjectBundle, writeObjectBundle } from "../../daemon/images/object-bundle.js";
import { listFiles } from "../../daemon/inspect/listing.js";
import { addon } from "../../daemon/system/addon.js";
import { errorCode } from "../../daemon/system/errors.js";
import { parseGpu } from "../../daemon/targets/gpu.js";
import { choose } from "../../daemon/targets/selection.js";

const file = addon.memoryFile();
const gpus = ["gfx90a", "sm_90"].map(parseGpu);

function attempt(action: () => unknown): void {
  try {
    action();
  } catch (error) {
    if (errorCode(error) !== "EFORMAT") throw error;
  }
}

export async function fuzz(data: Buffer): Promise<void> {
  // Its members would be files of this machine.
  if (data.includes("!<thin>")) return;
  ftruncateSync(file);
  writeSync(file, data, 0, data.length, 0);
  const [listing] = await listFiles([`/proc/self/fd/${file}`], data.length % 4 ? "kernels" : "samples");
  for (const { images, isRelocatable } of listing?.value.containers ?? []) {
    for (const gpu of gpus) choose(images, gpu, isRelocatable);
  }
  attempt(() => writeArchive([{ name: "member.o", contents: data }]));
  if (data[0] !== 0x7f) return;
  attempt(() => writeObjectBundle(data, [{ id: "hip-amdgcn-amd-amdhsa--gfx90a", contents: data }]));
  attempt(() => hostOfObjectBundle(data));
}
