/** `offlink bundler` beside clang-offload-bundler, on one small kernel, on LLVM's device runtime, and on large images. */

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import prettyBytes from "pretty-bytes";
import { provideLlvm } from "../scripts/toolchains.js";
import { bundledHip, HIP, KERNEL_SOURCES } from "../test/support/containers.js";
import { OFFLINK, Sandbox } from "../test/support/sandbox.js";
import { race, type Suite, time } from "./measure.js";

const ROUNDS = 15;
const LARGE_ARCHS = ["gfx803", "gfx900", "gfx906", "gfx908", "gfx90a", "gfx942", "gfx1030"];
const LARGE_SIZE = 13e6;
const HOST = "host-x86_64-unknown-linux-gnu";

export const suite: Suite = async (results) => {
  const sandbox = new Sandbox(22, KERNEL_SOURCES);
  const beside = async (name: string, args: (output: string) => string): Promise<void> => {
    const times = await race(ROUNDS, {
      ours: () => time(sandbox, [OFFLINK, "bundler"], args("ours")),
      stock: () => time(sandbox, "clang-offload-bundler", args("stock")),
    });
    results.compare({ name, offlinkMs: times.ours, baseline: "stock bundler", baselineMs: times.stock });
  };
  const unbundle = (type: string, input: string) => (output: string) =>
    `--unbundle --type=${type} --targets=${HIP}gfx90a --input=${input} --output=${output}.out`;
  const bundleAndUnbundle = async (filesByArch: Record<string, string>): Promise<void> => {
    const [archs, files] = [Object.keys(filesByArch), Object.values(filesByArch)];
    const all = `--type=bc --targets=${archs.map((arch) => HIP + arch).join()} --input=${files.join(" --input=")}`;
    const size = prettyBytes(files.reduce((sum, file) => sum + sandbox.read(file).length, 0));
    await beside(`bundle ${files.length} images, ${size}`, (output) => `${all} --output=${output}.plain`);
    await beside("unbundle one of them", unbundle("bc", "stock.plain"));
    await beside("bundle and compress them", (output) => `${all} --compress --output=${output}.zstd`);
    await beside("unbundle one of those", unbundle("bc", "stock.zstd"));
  };
  try {
    await sandbox.run("clang", ...bundledHip("gfx90a", "-fgpu-rdc"), "-c fill.hip -o fill.o");
    await sandbox.run("clang-offload-bundler", unbundle("o", "fill.o")("fill"));
    await sandbox.run("clang -c -x c /dev/null -o host.o");
    await sandbox.run("llvm-ar qc fill.a", Array(100).fill("fill.o"));
    await beside(
      "bundle an object",
      (output) => `--type=o --targets=${HOST},${HIP}gfx90a --input=host.o --input=fill.out --output=${output}.o`,
    );
    await beside("unbundle an object", unbundle("o", "fill.o"));
    await beside("list an object", () => "--list --type=o --input=fill.o");
    await beside("unbundle an archive of 100", unbundle("a", "fill.a"));

    const runtime = join(provideLlvm(19), "lib/libomptarget.devicertl.a");
    await sandbox.run([OFFLINK, "extract", runtime], "--arch amdgcn-amd-amdhsa --out-dir runtime");
    // LLVM 22 no longer knows these two processors.
    const files = readdirSync(sandbox.path("runtime")).filter((name) => !/gfx94[01]/.test(name));
    await bundleAndUnbundle(Object.fromEntries(files.map((name) => [name.split(".").at(-2), `runtime/${name}`])));

    // Machine code of a real library's size.
    const code = readFileSync(join(sandbox.llvm, "lib/libLLVM.so.22.1"));
    for (const [index, arch] of LARGE_ARCHS.entries())
      sandbox.write({ [arch]: code.subarray(index * LARGE_SIZE, (index + 1) * LARGE_SIZE) });
    await bundleAndUnbundle(Object.fromEntries(LARGE_ARCHS.map((arch) => [arch, arch])));
  } finally {
    await sandbox.dispose();
  }
};
