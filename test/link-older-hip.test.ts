/** Objects of HIP's older driver, and HIP's managed variables on LLVM 19, run against a runtime that only records. */

import { describe, expect, test } from "vitest";
import { MAJORS } from "../scripts/toolchains.js";
import { kernelSource, kernelsByArch, recordedCalls, withRuntime } from "./support/kernels.js";
import { hip } from "./support/languages.js";
import { Project } from "./support/project.js";

const { compile: NEWER, link } = hip("gfx90a,gfx1100");
const OLDER = [...NEWER, "--no-offload-new-driver"];

async function events(project: Project): Promise<string[]> {
  return (await recordedCalls(project, "./app")).map((call) => call.replace(/^hip |:.*/g, "")).sort();
}

describe.each(MAJORS)("on LLVM %i", (major) => {
  const SOURCES = {
    "lib.hip": `__device__ int triple(int v) { return 3 * v; } ${kernelSource("lib")}`,
    "use.hip": `__device__ int triple(int); extern "C" __global__ void calls(int *p) { *p = triple(*p); }
      ${kernelSource("use", "lib")}`,
    "spare.hip": kernelSource("spare"),
  };
  const ONE_BUNDLE = [
    "bundle 48495046 1 __CL null",
    "kernel calls in 1",
    "kernel lib in 1",
    "kernel use in 1",
    "unregister 1",
  ];

  test.each([
    ["alone", OLDER],
    ["with newer ones", NEWER],
  ])("older objects link %s, also from archives and ld -r, and register one bundle", async (_, flags) => {
    const project = await withRuntime(major, SOURCES);
    await project.compile(OLDER, "lib.hip", "spare.hip");
    await project.compile(flags, "use.hip");
    await project.run("llvm-ar rc libk.a lib.o spare.o");
    await project.run("ld -r use.o lib.o -o both.o");
    for (const [round, inputs] of ["use.o lib.o", "use.o libk.a -fuse-ld=lld", "both.o -fuse-ld=mold"].entries()) {
      const { targets } = await project.link(...link, "main.o runtime.o", inputs, "-o app");
      const kernels = ["calls", "lib", "use"];
      expect(await kernelsByArch(project, "app"), inputs).toEqual({ gfx90a: kernels, gfx1100: kernels });
      expect(await events(project), inputs).toEqual(ONE_BUNDLE);
      if (round === 1) expect(targets.map(({ isReused }) => isReused)).toEqual([true, true]);
    }
  });

  test("two -r outputs of older objects keep a bundle each", async () => {
    const project = await withRuntime(major, { "a.hip": kernelSource("a"), "b.hip": kernelSource("b") });
    await project.compile(OLDER, "a.hip", "b.hip");
    for (const name of ["a", "b"]) await project.link(...link, `-r ${name}.o -o ${name}.r.o`);
    await project.run("clang main.o runtime.o a.r.o b.r.o -o app");
    expect((await events(project)).filter((event) => event.includes(" in "))).toEqual([
      "kernel a in 1",
      "kernel b in 2",
    ]);
  });

  test("managed variables are registered once, with their first values", async () => {
    const project = await withRuntime(major, {
      "define.hip": "__managed__ int größe = 41; namespace ns { alignas(64) __managed__ double table[8] = {0.5}; }",
      "use.hip": `extern __managed__ int größe; namespace ns { extern __managed__ double table[8]; }
        extern "C" int printf(const char *, ...);
        int main() { printf("%d %g %d\\n", ++größe, ns::table[0], int((long)ns::table % 64)); }`,
    });
    await project.compile(NEWER, "define.hip", "use.hip");
    await project.link(...link, "use.o define.o runtime.o -o app");
    expect(await events(project)).toContain("42 0.5 0");
  });
});

test("a static managed variable, which LLVM 19 cannot register, fails the link with the cause", async () => {
  const project = await withRuntime(19, {
    "own.hip": "static __managed__ int own = 1; __global__ void k() { own++; } int get() { return own; }",
  });
  await project.compile(NEWER, "own.hip");
  const { status, stderr } = await project.tryLink({}, ...link, "main.o own.o runtime.o");
  expect(status).toBe(1);
  expect(stderr).toMatch(/error: own\.o: .* static __managed__ variable _ZL3own/);
});

test("an older object whose host code is bitcode is refused with the remedy", async () => {
  const project = new Project(22, { "lto.hip": kernelSource("lto") });
  await project.compile([...OLDER, "-flto"], "lto.hip");
  const { stderr } = await project.tryLink({}, ...link, "-flto -shared lto.o");
  expect(stderr).toMatch(/error: lto\.o: .*older driver.*--offload-new-driver/);
});
