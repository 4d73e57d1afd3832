/** The wrapper's modes, each of which makes something other than a plain program. */

import { readdirSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { MAJORS } from "../scripts/toolchains.js";
import { bundledImages, cudaImages, hipImages, kernelsOf, openMpImages, sectionOf } from "./support/images.js";
import { GFX90A, kernelSource, kernelsByArch, SCALE_SOURCES } from "./support/kernels.js";
import { cuda, hip, hostOpenMp } from "./support/languages.js";
import { BINDIR, lacksCuda, OFFLINK, Project } from "./support/project.js";

const BOTH = hip("gfx90a,gfx1100");

describe.each(MAJORS)("on LLVM %i", (major) => {
  test("-r finishes the device code, which a later link leaves alone", async () => {
    const { compile, link } = hostOpenMp();
    const project = new Project(major, {
      ...SCALE_SOURCES,
      "own.c": `int scale(int), printf(const char *, ...);
        int main(void) {
          int v = 1;
          #pragma omp target map(tofrom : v)
          v += 6;
          printf("%d\\n", scale(v));
        }`,
    });
    await project.compile(compile, "scale.c", "own.c");
    for (const linker of ["bfd", "lld", "mold"]) {
      await project.link(...link, `-fuse-ld=${linker} -r scale.o -o done.o`);
      await project.run("clang app.c done.o -lomptarget -lomp -o plain");
      expect(await project.run("./plain"), linker).toBe("15\n");
      await project.link(...link, `-fuse-ld=${linker} own.o done.o -o app`);
      expect(await project.run("./app"), linker).toBe("21\n");
      const kernels = await kernelNamesIn(project, (await openMpImages(project, "app")).get("host"));
      expect(kernels, linker).toEqual(["main"]);
    }
  });

  test("-r may write over one of its inputs", async () => {
    const { compile, link } = hostOpenMp();
    const project = new Project(major, SCALE_SOURCES);
    await project.link(...link, "-fuse-ld=lld -r", await project.compile(compile, "app.c", "scale.c"), "-o scale.o");
    await project.run("clang scale.o -lomptarget -lomp -o app");
    expect(await project.run("./app")).toBe("15\n");
  });

  test("--embed-bitcode gives one module of bitcode, marked for the runtime to compile", async () => {
    const { compile, link } = hostOpenMp("-O2 -fopenmp-target-jit");
    const project = new Project(major, SCALE_SOURCES);
    await project.link(...link, "-fuse-ld=lld", await project.compile(compile, "app.c", "scale.c"), "-o app");
    project.write({ "image.bc": (await openMpImages(project, "app")).get("host") });
    expect(await project.run("llvm-nm image.bc")).toMatch(/ factor\n/);
    expect(await project.run("llvm-objdump --offloading app")).toMatch(/kind +llvm ir/);
  });

  test("--override-image takes the place of the inputs' device code", async () => {
    const { compile, link } = hostOpenMp();
    const project = new Project(major, SCALE_SOURCES);
    await project.link(...link, await project.compile(compile, "app.c", "scale.c"), "-o app");
    const image = Buffer.from((await openMpImages(project, "app")).get("host"));
    project.write({ "image.so": image });
    const [, address] = /^(\w+) D factor$/m.exec(await project.run("llvm-nm image.so"));
    const [, start, offset] = /\.data +PROGBITS +(\w+) (\w+)/.exec(await project.run("llvm-readelf -S image.so"));
    image[Number(`0x${address}`) - Number(`0x${start}`) + Number(`0x${offset}`)] = 7;
    project.write({ "image.so": image });
    await project.link(...link, "app.o scale.o -Wl,--override-image=openmp=image.so -o app");
    expect(await project.run("./app")).toBe("35\n");

    for (const [option, message] of [
      ["openmp=app.c", /error: app\.c: /],
      ["openmp=absent", /error: absent: no such file/],
      ["image.so", /expected openmp, cuda or hip, then =FILE/],
    ]) {
      expect((await project.tryLink({}, ...link, `app.o -Wl,--override-image=${option}`)).stderr).toMatch(message);
    }
  });

  test("--offload-compress gives a bundle that the stock bundler opens", async () => {
    const project = new Project(major, { "k.hip": kernelSource("k") });
    await project.compile(BOTH.compile, "k.hip");
    await project.link(...BOTH.link, "-shared k.o -o plain.so");
    const expected = (await hipImages(project, "plain.so")).get("gfx1100");
    const sizes = [];
    for (const level of [1, 19]) {
      await project.link(...BOTH.link, `--offload-compress --offload-compression-level=${level} -shared k.o -o out.so`);
      const bundle = await sectionOf(project, "out.so", ".hip_fatbin");
      expect(bundle.toString("latin1", 0, 4)).toBe("CCOB");
      sizes.push(bundle.length);
      await project.run(
        "clang-offload-bundler --type=o --unbundle --input=out.so.hip_fatbin --output=image",
        "--targets=hip-amdgcn-amd-amdhsa--gfx1100",
      );
      expect(project.read("image").equals(expected)).toBe(true);
    }
    expect(sizes[1]).toBeLessThan(sizes[0]);
  });

  const cases = [
    ["HIP", BOTH, "k.hip", /\.gfx90a\..*bc$/],
    ["host OpenMP", hostOpenMp("-O2 -foffload-lto"), "k.c", /\.openmp\.wrapper\.o$/],
    ...(lacksCuda ? [] : [["CUDA", cuda("sm_80,sm_90", "-O2 -foffload-lto"), "k.cu", /\.sm_90\..*ptx$/]]),
  ] as const;
  test.each(cases)("--save-temps keeps each stage of %s, and changes no byte", async (_, language, name, stage) => {
    const sourceOf = (stem: string) =>
      name === "k.c" ? SCALE_SOURCES["scale.c"].replace(/scale|factor/g, `${stem}_$&`) : kernelSource(stem);
    const project = new Project(major, { [`a/${name}`]: sourceOf("a"), [`b/${name}`]: sourceOf("b") });
    const line = [...language.link, "-shared", await project.compile(language.compile, `a/${name}`, `b/${name}`)];
    for (const mode of ["partition", "whole"]) {
      const options = { env: { OFFLINK_LTO: mode } };
      const kept = [];
      // Cold, then without the flag, then warm.
      for (const flag of ["-Wl,--save-temps", "", "-Wl,--save-temps"]) {
        await project.linkWith(options, ...line, flag, `-o a/${mode}.so`);
        const files = readdirSync(project.folder).filter((file) => !/^[ab]$/.test(file));
        kept.push({ program: project.read(`a/${mode}.so`), files });
        for (const file of files) expectFormat(file, project.read(file));
        await project.run("rm -f", files);
      }
      const [cold, plain, warm] = kept;
      expect(cold.program.equals(plain.program) && warm.program.equals(plain.program), mode).toBe(true);
      expect(plain.files).toEqual([]);
      expect(warm.files).toEqual(cold.files);
      for (const pattern of [stage, /\.input0\.k\.bc$/, /\.input1\.k\.bc$/, /\.img$/, /\.wrapper\.o$/]) {
        expect(cold.files, mode).toContainEqual(expect.stringMatching(pattern));
      }
    }
  });
});

async function kernelNamesIn(project: Project, image: Buffer | undefined): Promise<string[]> {
  project.write({ "image.so": image });
  const listing = await project.run("llvm-nm -D image.so");
  return [...listing.matchAll(/ [TW] __omp_offloading_[\da-f]+_[\da-f]+_(\w+)_l\d+$/gm)].map(([, name]) => name);
}

const SIGNATURES = {
  bc: /^BC\xc0\xde/,
  ...Object.fromEntries(["o", "img", "cubin"].map((extension) => [extension, /^.ELF/])),
  ptx: /^\.version /m,
  ll: /^target triple/m,
  txt: /^[\s\x20-\x7e]*$/,
  hipfb: /^__CLANG_OFFLOAD_BUNDLE__/,
  fatbin: /^P\xedU\xba/,
  offload: /^.\xff.\xad/,
};

function expectFormat(file: string, bytes: Buffer): void {
  const signature = SIGNATURES[file.split(".").at(-1)];
  expect(signature?.test(bytes.toString("latin1")), file).toBe(true);
}

test("-save-temps=obj puts the stages' files beside the output", async () => {
  const project = new Project(22, { "k.hip": kernelSource("k") });
  await project.compile(GFX90A.compile, "k.hip");
  await project.run("mkdir out");
  await project.link(...GFX90A.link, "-save-temps=obj -shared k.o -o out/k.so");
  expect(readdirSync(project.folder).sort()).toEqual(["k.hip", "k.o", "out"]);
  expect(readdirSync(project.path("out"))).toEqual(expect.arrayContaining(["k.so.gfx90a.img", "k.so.hipfb"]));
});

test("a HIP compile without -fgpu-rdc takes its bundle from the cache", async () => {
  const project = new Project(22, { "k.hip": `${kernelSource("k")} int host_only = 1;` });
  const compile = [...BOTH.compile, "-fno-gpu-rdc -cuid=k -c k.hip"];
  const compileWith = async (env = {}) => {
    await project.runWith({ env }, ["clang", "-B", BINDIR], ...compile, "-o k.o");
    const { outcome, targets } = JSON.parse((await project.offlink("explain --json")).stdout);
    expect(outcome).toBe("linked");
    return targets.map(({ isReused }) => isReused);
  };
  expect(await compileWith()).toEqual([false, false]);
  expect(await kernelsByArch(project, "k.o")).toEqual({ gfx90a: ["k"], gfx1100: ["k"] });
  project.edit("k.hip", "host_only = 1", "host_only = 2");
  expect(await compileWith()).toEqual([true, true]);

  await compileWith({ OFFLINK_LTO: "whole" });
  const ours = project.read("k.o");
  await project.run("clang", ...compile, "-o k.o");
  expect(ours.equals(project.read("k.o"))).toBe(true);
});

test("--emit-fatbin-only writes one kind's bundle, and nothing where there is no device code", async () => {
  const project = new Project(22, { "k.hip": kernelSource("k"), ...SCALE_SOURCES });
  await project.compile(GFX90A.compile, "k.hip");
  await project.compile(hostOpenMp().compile, "scale.c");
  await project.compile([], "app.c");
  const emit = (inputs: string) => project.offlink("link --emit-fatbin-only -o bundle", inputs);
  expect(await emit("app.o")).toMatchObject({ status: 0, stderr: "" });
  expect((await emit("k.o scale.o")).stderr).toContain("needs device code of one kind, not hip and openmp");
  expect(project.exists("bundle")).toBe(false);
  await emit("k.o");
  expect(await kernelsOf(project, bundledImages(project.read("bundle")).get("gfx90a"))).toEqual(["k"]);
});

test("--dry-run prints the commands, and runs and writes nothing", async () => {
  const project = new Project(22, { "k.hip": kernelSource("k") });
  await project.compile(BOTH.compile, "k.hip");
  const { stderr } = await project.runWith({}, [OFFLINK], "link --dry-run --save-temps --linker-path=/absent/ld k.o");
  expect(stderr.trimEnd().split("\n")).toEqual([
    expect.stringMatching(/^ ".*ld\.lld" .*mcpu=gfx90a .*k\.o/),
    expect.stringMatching(/^ ".*ld\.lld" .*mcpu=gfx1100 .*k\.o/),
    ' "/absent/ld" <hip-wrapper> k.o',
  ]);
  expect(readdirSync(project.folder).sort()).toEqual(["k.hip", "k.o"]);
});

test.skipIf(lacksCuda).each(["", "-foffload-lto"])("LLVM 19 links CUDA with today's fatbinary %s", async (lto) => {
  const project = new Project(19, { "k.cu": kernelSource("k") });
  const { compile, link } = cuda("sm_80,sm_90", `-O2 ${lto}`);
  await project.compile(compile, "k.cu");
  // The later links use what the daemon remembers of clang's answers.
  for (const isReused of [false, true, true]) {
    const report = await project.link(...link, "-shared k.o -o out.so");
    expect(report).toMatchObject({ stderr: "", targets: [{ isReused }, { isReused }] });
  }
  const images = await cudaImages(project, "out.so");
  expect([...images.keys()]).toEqual(["sm_90", "sm_80"]);
  for (const image of images.values()) expect(await kernelsOf(project, image)).toEqual(["k"]);
});
