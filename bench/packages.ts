/**
 * `images` and `check` on a Python package of thousands of files, as a wheel and as a folder. The packages are made here,
 * or are the wheels in the folder BENCH_WHEELS. It needs unzip on PATH, and cuobjdump for NVIDIA's code.
 */

import * as fs from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import prettyBytes from "pretty-bytes";
import { connect } from "../client/index.js";
import type { Image } from "../client/results.js";
import { required } from "../daemon/system/collections.js";
import { LOCAL_SETTLING_MS } from "../daemon/system/fingerprint.js";
import { bundledHip, KERNEL_SOURCES, zip } from "../test/support/containers.js";
import { OFFLINK, Sandbox } from "../test/support/sandbox.js";
import { elapsed, type Results, race, type Suite, time } from "./measure.js";

/** Near to CuPy's proportions. */
const USUAL = { sources: 3000, hostLibraries: 60, deviceLibraries: 4, sourcesPerFolder: 15 };
const SOURCE_SIZE = 12_000;
const DEVICE_LIBRARY_SIZE = 4e6;
const HOST_LIBRARIES = ["LLVMgold.so", "libLTO.so.22.1", "libLLVMOffload.so", "libarcher.so"];
const ROUNDS = { folder: 11, wheel: 3, cold: 3 };

/** The stock tools stop at a file that is no object, so they get the libraries by name, and open no other file. */
const LIBRARIES = "'*.so*'";
const HIP_PEER = {
  name: "llvm-readobj",
  script: `find "$1" -name ${LIBRARIES} -exec llvm-readobj --offloading {} +`,
};
/** cuobjdump takes one file, and is slow to start. */
const CUDA_PEER = {
  name: "cuobjdump",
  script: `grep -rlFZ --include=${LIBRARIES} .nv_fatbin "$1" | xargs -0 -n1 -P"$(nproc)" cuobjdump -lelf`,
};

/** In a folder, `check` also finds what each library loads. */
const LDD = `; find "$1" -name ${LIBRARIES} -exec ldd {} + || true`;

/** Text from clang's headers, LLVM's smaller libraries, and HIP libraries that machine code fills to a real size. */
async function makeWheels(sandbox: Sandbox): Promise<string[]> {
  const code = fs.readFileSync(join(sandbox.llvm, "lib/libLLVM.so.22.1"));
  sandbox.write({
    code: code.subarray(code.length / 2, code.length / 2 + DEVICE_LIBRARY_SIZE),
    "code.s": '.incbin "code"',
  });
  await sandbox.run("clang", ...bundledHip("gfx90a,gfx942,gfx1030,gfx1100"), "-c fill.hip bump.hip");
  await sandbox.run("clang -shared -nostdlib -fuse-ld=lld code.s fill.o bump.o -o device.so");
  const device = sandbox.read("device.so");
  const hosts = HOST_LIBRARIES.map((name) => fs.readFileSync(join(sandbox.llvm, "lib", name)));
  const include = join(sandbox.llvm, "lib/clang/22/include");
  const headers = fs.readdirSync(include).filter((name) => name.endsWith(".h"));
  const texts = headers.map((name) => fs.readFileSync(join(include, name)).subarray(0, SOURCE_SIZE));

  return [1, 10].map((scale) => {
    const folders = (scale * USUAL.sources) / USUAL.sourcesPerFolder;
    const spread = (count: number, suffix: string, contents: readonly Buffer[]): [string, Buffer][] =>
      Array.from({ length: scale * count }, (_, index) => {
        const folder = (7 * index) % folders;
        return [`package/${folder % 20}/${folder}/${index}${suffix}`, required(contents[index % contents.length])];
      });
    const members = [
      ...spread(USUAL.sources, ".h", texts),
      ...spread(USUAL.hostLibraries, "-host.so", hosts),
      ...spread(USUAL.deviceLibraries, "-device.so", [device]),
    ];
    sandbox.write({ [`made-${scale}x.whl`]: zip(Object.fromEntries(members.sort(([a], [b]) => a.localeCompare(b)))) });
    return sandbox.path(`made-${scale}x.whl`);
  });
}

async function compare(sandbox: Sandbox, form: "wheel" | "folder", first: string, results: Results): Promise<void> {
  const images: Image[] = JSON.parse(await sandbox.run([OFFLINK, "images", "--json", first]));
  const { container, arch } = required(images[0]);
  const peer = container === "fatbin" ? CUDA_PEER : HIP_PEER;
  const unzip = `unzip -q "$1" ${LIBRARIES} -d unzipped && set unzipped && `;
  const baseline = form === "wheel" ? `unzip, then ${peer.name}` : `${peer.name} on each library`;
  const stock = (afterwards = ""): Promise<number> =>
    time(sandbox, ["sh", "-c", (form === "wheel" ? unzip : "") + peer.script + afterwards, "sh", path]).finally(() =>
      fs.rmSync(sandbox.path("unzipped"), { recursive: true, force: true }),
    );

  // The daemon remembers a file by its path. Moving the folder above leaves the file's own times alone.
  let path = first;
  const unseen = (): string => {
    const folder = fs.mkdtempSync(sandbox.path("place-"));
    fs.renameSync(dirname(path), folder);
    path = join(folder, basename(path));
    return path;
  };
  const client = await connect({ cwd: sandbox.folder, env: sandbox.env });
  const warm = await race(ROUNDS[form], {
    "`images`, first time": () => time(sandbox, [OFFLINK, "images", unseen()]),
    "`images` again": () => time(sandbox, [OFFLINK, "images", path]),
    "library's `images`, first time": () => elapsed(() => client.images([unseen()])),
    "library's `images` again": () => elapsed(() => client.images([path])),
    "library's `check`, first time": () => elapsed(() => client.check([unseen()], { gpus: [arch] })),
    stock: () => stock(),
  });
  client.close();
  if (form === "folder") {
    const { withLdd } = await race(ROUNDS.cold, { withLdd: () => stock(LDD) });
    const offlinkMs = warm["library's `check`, first time"];
    results.compare({
      name: "folder: library's `check`, first time",
      offlinkMs,
      baseline: `${baseline}, and ldd`,
      baselineMs: withLdd,
    });
  }
  const cold = await race(ROUNDS.cold, {
    "`images` with no daemon running": async () => {
      await sandbox.offlink("stop");
      return time(sandbox, [OFFLINK, "images", path]);
    },
  });
  const { stock: baselineMs, ...ours } = { ...warm, ...cold };
  for (const [name, offlinkMs] of Object.entries(ours))
    results.compare({ name: `${form}: ${name}`, offlinkMs, baseline, baselineMs });
}

export const suite: Suite = async (results) => {
  const sandbox = new Sandbox(22, KERNEL_SOURCES);
  try {
    const given = process.env.BENCH_WHEELS;
    for (const wheel of given ? fs.readdirSync(given).map((name) => resolve(given, name)) : await makeWheels(sandbox)) {
      const [packed, unpacked] = [fs.mkdtempSync(sandbox.path("place-")), fs.mkdtempSync(sandbox.path("place-"))];
      fs.symlinkSync(wheel, join(packed, "package.whl"));
      await sandbox.run(["unzip", "-q", wheel, "-d", join(unpacked, "package")]);
      const files = fs.readdirSync(unpacked, { recursive: true, withFileTypes: true }).filter((each) => each.isFile());
      results.note(basename(wheel), `${files.length} files, ${prettyBytes(fs.statSync(wheel).size)} packed`);
      await sleep(LOCAL_SETTLING_MS);
      await compare(sandbox, "wheel", join(packed, "package.whl"), results);
      await compare(sandbox, "folder", join(unpacked, "package"), results);
    }
  } finally {
    await sandbox.dispose();
  }
};
