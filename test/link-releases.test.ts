/** One program through each LLVM release. EXTRA_LLVM lists the prefixes of more, with colons between them. */

import { describe, expect, test } from "vitest";
import { MAJORS, provideLlvm } from "../scripts/toolchains.js";
import { offloadBinaryV2 } from "./support/containers.js";
import { bundledImages, cudaImages, hipImages, kernelsOf } from "./support/images.js";
import { kernelSource, recordedCalls, withRuntime } from "./support/kernels.js";
import { cuda, hip } from "./support/languages.js";
import { lacksCuda, OFFLINK, Project } from "./support/project.js";

const PREFIXES = [...MAJORS.map(provideLlvm), ...(process.env.EXTRA_LLVM?.split(":") ?? [])];

const SOURCES = {
  "use.cpp": `__device__ float weigh(float, int);
    extern "C" __global__ void blur(float *p, int n) { p[THREAD_INDEX] = weigh(*p, n); }`,
  "lib.cpp": `__constant__ float weights[4] = {1, 2, 3, 4};
    __device__ float weigh(float v, int i) { return v * weights[i & 3]; }
    extern "C" __global__ void clear(float *p) { *p = 0; }`,
};

describe.each(PREFIXES)("with %s", (prefix) => {
  test.for([
    ["hip", hip("gfx90a:xnack+,gfx1100"), hipImages],
    ["cuda", cuda("sm_80,sm_90", "-O2 -foffload-lto"), cudaImages],
  ])(
    "%s is linked from partitions, and registers its kernels and variables",
    async ([kind, language, read], { skip }) => {
      skip(kind === "cuda" && lacksCuda);
      // A toolchain that lacks some tools, such as lld, borrows those of LLVM 22.
      const project = await withRuntime(22, SOURCES);
      Object.assign(project.env, { PATH: `${prefix}/bin:${project.env.PATH}`, LD_LIBRARY_PATH: undefined });
      const objects = await project.compile(["--no-default-config", ...language.compile], "use.cpp", "lib.cpp");
      const line = ["--no-default-config -rdynamic main.o runtime.o", ...language.link, objects, "-o app"];

      expect((await project.link(...line)).targets).toMatchObject(Array(2).fill({ mode: "partitioned" }));
      expect((await project.link(...line)).targets).toMatchObject(Array(2).fill({ isReused: true }));
      const kernels = [...(await read(project, "app")).values()].map((image) => kernelsOf(project, image));
      expect(await Promise.all(kernels)).toEqual(Array(2).fill(["blur", "clear"]));
      const stub = kind === "cuda" ? "__device_stub__" : "";
      expect((await recordedCalls(project, "./app")).filter((call) => call.includes(" in 1"))).toEqual([
        `${kind} kernel blur in 1: ${stub}blur blur -1 0`,
        `${kind} kernel clear in 1: ${stub}clear clear -1 0`,
        `${kind} variable weights in 1: weights weights 0 16 1 0`,
      ]);
    },
  );
});

test("an OffloadBinary of version 2, in which LLVM 23 puts all of an object's images, is an input", async () => {
  const project = new Project(22, { "k.hip": kernelSource("k") });
  const entries = [];
  for (const arch of ["gfx90a", "gfx1100"]) {
    await project.run("clang", ...hip(arch).compile, "--offload-device-only -c k.hip -o k.bc");
    entries.push({ triple: "amdgcn-amd-amdhsa", arch, kind: 4, image: project.read("k.bc") });
  }
  project.write({ "k.out": offloadBinaryV2(...entries) });
  await project.run([OFFLINK], "link --emit-fatbin-only --no-canonical-prefixes -o k.hipfb k.out");
  const images = bundledImages(project.read("k.hipfb"));
  for (const { arch } of entries) expect(await kernelsOf(project, images.get(arch))).toEqual(["k"]);
});
