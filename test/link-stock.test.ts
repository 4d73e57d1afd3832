/** What offlink makes, beside what the stock wrapper makes of the same objects. */

import { describe, expect, test } from "vitest";
import { MAJORS } from "../scripts/toolchains.js";
import { cudaImages, hipImages, kernelsOf, openMpImages, sectionOf } from "./support/images.js";
import { recordedCalls, SCALE_SOURCES, withRuntime } from "./support/kernels.js";
import { cuda, gpuOpenMp, hip } from "./support/languages.js";
import { lacksCuda, Project } from "./support/project.js";

const WHOLE = { env: { OFFLINK_LTO: "whole" } };

const KERNELS = {
  "use.cpp": `
    __device__ float weigh(float, int);
    extern __device__ int calls;
    extern "C" __global__ void blur(float *p, int n) {
      __shared__ float tile[64];
      tile[THREAD_INDEX] = p[THREAD_INDEX];
      for (int i = 0; i < n; i++) p[i] += weigh(tile[63 - THREAD_INDEX], i);
      calls++;
    }`,
  "lib.cpp": `
    __constant__ float weights[4] = {1, 2, 3, 4};
    __device__ int calls;
    __device__ float weigh(float v, int i) { return v * weights[i & 3]; }
    extern "C" __global__ void clear(float *p) { p[THREAD_INDEX] = calls; }`,
};

describe("with OFFLINK_LTO=whole, the bundle is the stock wrapper's byte for byte", () => {
  async function compare(language, section, read): Promise<string[]> {
    const project = new Project(22, KERNELS);
    const line = [...language.link, "-shared", await project.compile(language.compile, "use.cpp", "lib.cpp")];
    await project.linkStock(...line, "-o stock.so");
    const expected = await sectionOf(project, "stock.so", section);
    for (const isReused of [false, true]) {
      const { targets } = await project.linkWith(WHOLE, ...line, "-o ours.so");
      expect(targets).toMatchObject(Array(2).fill({ isReused, mode: "whole-program" }));
      expect((await sectionOf(project, "ours.so", section)).equals(expected)).toBe(true);
    }
    const images = await read(project, "ours.so");
    for (const image of images.values()) expect(await kernelsOf(project, image)).toEqual(["blur", "clear"]);
    return [...images.keys()];
  }

  test.each(["-O3", "-O0 -g", "-O2 -foffload-lto=thin"])("for HIP with %s", async (flags) => {
    const archs = await compare(hip("gfx1100,gfx90a:xnack+", flags), ".hip_fatbin", hipImages);
    expect(archs).toEqual(["gfx90a:xnack+", "gfx1100"]);
  });

  test.skipIf(lacksCuda).each(["-O2", "-O2 -foffload-lto"])("for CUDA with %s", async (flags) => {
    expect(await compare(cuda("sm_80,sm_90", flags), ".nv_fatbin", cudaImages)).toEqual(["sm_90", "sm_80"]);
  });
});

test.skipIf(lacksCuda)("OpenMP for gfx90a with sm_80 on LLVM 19 has the stock wrapper's images", async () => {
  const project = new Project(19, SCALE_SOURCES);
  const { compile, link } = gpuOpenMp("gfx90a,sm_80");
  const objects = await project.compile(compile, "app.c", "scale.c");
  const kernelsIn = async (file: string) => {
    const images = [...(await openMpImages(project, file))];
    return Object.fromEntries(
      await Promise.all(images.map(async ([arch, image]) => [arch, await kernelsOf(project, image)])),
    );
  };
  await project.linkStock(...link, objects, "-o stock");
  const expected = await kernelsIn("stock");
  const kernel = expect.arrayContaining([expect.stringMatching(/^__omp_offloading_\w+_scale_l\d+$/)]);
  expect(expected).toEqual({ gfx90a: kernel, sm_80: kernel });
  for (const options of [WHOLE, {}]) {
    await project.linkWith(options, ...link, objects, "-o app");
    expect(await kernelsIn("app")).toEqual(expected);
    // With no GPU the runtime accepts the images, and runs the region on the host.
    expect((await project.runWith({ env: { OMP_TARGET_OFFLOAD: "disabled" } }, "./app")).stdout).toBe("15\n");
  }
});

describe("the wrapper object makes the stock one's calls to the runtime", () => {
  const SOURCES = {
    "first.cpp": `
      template <class, int> struct __attribute__((device_builtin_surface_type)) surface { int handle; };
      template <class, int, int> struct __attribute__((device_builtin_texture_type)) texture { int handle; };
      surface<void, 2> canvas;
      texture<float, 3, 1> normalised;
      texture<int, 1, 0> plain;
      __device__ double variable[3];
      __constant__ char constant[5];
      extern __device__ int elsewhere;
      #ifdef __HIP__
      alignas(32) __managed__ long managed[2];
      #endif
      extern "C" __global__ void first(int *p) { *p = elsewhere + variable[1] + constant[2]; }
      int *address() { return &elsewhere; }`,
    "second.cpp": `
      __device__ int elsewhere;
      static __global__ void hidden() {}
      template <int N> __global__ void generic(int *p) { *p = N; }
      void *kernels[] = {(void *)hidden, (void *)generic<7>};`,
  };

  async function callsOf(major, { compile, link }): Promise<{ ours: string[]; stock: string[] }> {
    const project = await withRuntime(major, SOURCES);
    const line = [...link, "-rdynamic main.o runtime.o", await project.compile(compile, "first.cpp", "second.cpp")];
    await project.linkStock(...line, "-o stock");
    await project.link(...line, "-o ours");
    return { ours: await recordedCalls(project, "./ours"), stock: await recordedCalls(project, "./stock") };
  }
  const kindsOf = (calls: string[]) => [...new Set(calls.map((call) => call.split(" ")[1]))].sort().join(" ");

  test.each(MAJORS)("for HIP on LLVM %i", async (major) => {
    const { ours, stock } = await callsOf(major, hip("gfx90a"));
    // LLVM 19's wrapper forgets managed variables.
    expect(ours.filter((call) => major > 19 || !call.startsWith("hip managed"))).toEqual(stock);
    expect(kindsOf(ours)).toBe("bundle kernel managed surface texture unregister variable");
  });

  test.skipIf(lacksCuda)("for CUDA", async () => {
    const { ours, stock } = await callsOf(22, cuda("sm_80"));
    expect(ours).toEqual(stock);
    expect(kindsOf(ours)).toBe("bundle end kernel unregister variable");
  });
});
