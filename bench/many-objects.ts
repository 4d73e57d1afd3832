/** What offlink adds to the host link when 5,000 objects, each with a kernel for two GPUs, have not changed. */

import { formatDuration } from "../daemon/system/text.js";
import { hipImages, kernelsOf } from "../test/support/images.js";
import { hip } from "../test/support/languages.js";
import { cloneName, cloneObject, TEMPLATE_NAME } from "../test/support/many-objects.js";
import { BINDIR, Sandbox } from "../test/support/sandbox.js";
import { median, type Results, race, type Suite, time } from "./measure.js";

const COUNT = 5000;
const ARCHIVE_SIZE = 100;
const ROUNDS = 11;
const { compile, link } = hip("gfx90a,gfx1100");
const HOST_FLAGS = "-fuse-ld=lld -shared";

function mainSource(edit: number): string {
  const names = Array.from({ length: COUNT }, (_, index) => `${cloneName(index)}_host`);
  return `void ${names.map((name) => `${name}(void)`)};\nvoid (*units[])(void) = {${names}};\nint edit = ${edit};\n`;
}

async function timeRelinks(name: string, inputs: readonly string[], sandbox: Sandbox, results: Results): Promise<void> {
  const relink = (): Promise<number> =>
    time(sandbox, ["clang++", "-B", BINDIR], ...link, HOST_FLAGS, "main.o", inputs, "-o out.so");
  await relink();
  const kernels = await kernelsOf(sandbox, (await hipImages(sandbox, "out.so")).get("gfx90a"));
  if (kernels.length !== COUNT) throw new Error(`the image has ${kernels.length} kernels`);

  const inDaemon: number[] = [];
  const ours = async (round: number): Promise<number> => {
    sandbox.write({ "main.c": mainSource(round + 1) });
    await sandbox.compile(["-fPIC"], "main.c");
    const ms = await relink();
    const { targets, steps, totalMs } = await sandbox.explain("out.so");
    if (targets.length === 0 || !targets.every(({ isReused }) => isReused)) throw new Error("an image was not reused");
    inDaemon.push(totalMs - (steps.find((step) => step.name === "link the host")?.durationMs ?? 0));
    return ms;
  };
  const host = (): Promise<number> => time(sandbox, "clang++", HOST_FLAGS, "main.o", inputs, "-o host.so");
  const times = await race(ROUNDS, { ours, host });
  results.compare({ name, offlinkMs: times.ours, baseline: "the host link alone", baselineMs: times.host });
  results.note(`${name}: in the daemon, outside the host linker`, formatDuration(median(inDaemon)));
}

export const suite: Suite = async (results) => {
  const sandbox = new Sandbox(22, {
    "unit.cpp": `extern "C" __global__ void ${TEMPLATE_NAME}(int *p) { p[THREAD_INDEX] += 1; }
      extern "C" void ${TEMPLATE_NAME}_host() {}`,
    "main.c": mainSource(0),
  });
  try {
    await sandbox.compile(compile, "unit.cpp");
    await sandbox.compile(["-fPIC"], "main.c");
    const objects = cloneObject(sandbox, "unit.o", COUNT);
    const archives = Array.from({ length: COUNT / ARCHIVE_SIZE }, (_, index) => `lib${index}.a`);
    for (const [index, archive] of archives.entries()) {
      await sandbox.run("llvm-ar rc", archive, objects.slice(index * ARCHIVE_SIZE, (index + 1) * ARCHIVE_SIZE));
    }
    await timeRelinks("5,000 objects, host edit", objects, sandbox, results);
    await timeRelinks("the same in 50 archives, host edit", archives, sandbox, results);
  } finally {
    await sandbox.dispose();
  }
};
