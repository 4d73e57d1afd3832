/** Several targets, one answer: which images a link makes, and what it tells the user. */

import { describe, expect, test } from "vitest";
import { MAJORS } from "../scripts/toolchains.js";
import { openMpImages } from "./support/images.js";
import { GFX90A, kernelSource, kernelsByArch, SCALE_SOURCES } from "./support/kernels.js";
import { cuda, HOST_TRIPLE, hip, hostOpenMp } from "./support/languages.js";
import { lacksCuda, Project } from "./support/project.js";

const BOTH = hip("gfx90a,gfx1100");

describe.each(MAJORS)("on LLVM %i", (major) => {
  test("code for any xnack setting joins each specific image, in any order", async () => {
    const archs = { any: "gfx90a", on: "gfx90a:xnack+", off: "gfx90a:xnack-" };
    const project = new Project(major);
    for (const [name, arch] of Object.entries(archs)) {
      project.write({ [`${name}.hip`]: kernelSource(name) });
      await project.compile(hip(arch).compile, `${name}.hip`);
    }
    for (const order of ["any.o on.o", "on.o any.o"]) {
      const { stderr } = await project.link(...hip(archs.on).link, "-shared -o out.so", order);
      expect(await kernelsByArch(project, "out.so"), order).toEqual({ [archs.on]: ["any", "on"] });
      expect(stderr).not.toContain("offlink:");
    }
    await project.link(...hip(`${archs.on},${archs.off}`).link, "-shared -o out.so off.o any.o on.o");
    const expected = { [archs.on]: ["any", "on"], [archs.off]: ["any", "off"] };
    expect(await kernelsByArch(project, "out.so")).toEqual(expected);
  });

  test("an object or member that lacks an arch is named with it", async () => {
    const project = new Project(major, {
      "full.hip": kernelSource("full", "member"),
      "part.hip": kernelSource("part"),
      "member.hip": kernelSource("member"),
      "spare.hip": kernelSource("spare"),
    });
    await project.compile(BOTH.compile, "full.hip");
    await project.compile(GFX90A.compile, "part.hip", "member.hip", "spare.hip");
    await project.run("llvm-ar rc libk.a member.o spare.o");
    const { stderr } = await project.link(...BOTH.link, "-shared full.o part.o libk.a -o out.so");
    expect(stderr).toMatch(/^offlink: warning: no gfx1100 code in part\.o, libk\.a\(member\.o\) \(built for gfx90a\)/m);
  });

  test("each arch's errors are shown, shared ones once, under the user's file names", async () => {
    const project = new Project(major, {
      "use.hip": `
        namespace ns { __device__ int everywhere(int); }
        __device__ int on_gfx90a(), on_gfx1100();
        extern "C" void host_member();
        void call() { host_member(); }
        __global__ void k(int *p) {
        #ifdef __gfx90a__
          *p = ns::everywhere(on_gfx90a());
        #else
          *p = ns::everywhere(on_gfx1100());
        #endif
        }`,
      "member.hip": `${kernelSource("member")} namespace ns { __device__ int everywhere(int); }
        __global__ void other(int *p) { *p = ns::everywhere(1); }`,
    });
    await project.compile(BOTH.compile, "use.hip", "member.hip");
    await project.run("llvm-ar rc libk.a member.o");
    const fail = (jobs: string) =>
      project.tryLink({ env: { OFFLINK_JOBS: jobs } }, ...BOTH.link, "-shared use.o libk.a -o out.so");
    const { status, stderr } = await fail("2");
    expect(status).toBe(1);
    expect(
      stderr
        .match(/undefined .*/g)
        ?.map((line) => line.replace(/.*symbol: /, ""))
        .sort(),
    ).toEqual(["ns::everywhere(int) [gfx90a, gfx1100]", "on_gfx1100() [gfx1100]", "on_gfx90a() [gfx90a]"]);
    expect(stderr).toContain("note: _ZN2ns10everywhereEi is used by use.o, libk.a(member.o) [gfx90a, gfx1100]\n");
    expect(stderr).toContain("offlink: error: device link for gfx90a, gfx1100: ");
    expect(stderr).not.toContain(project.temporaries);
    expect((await fail("1")).stderr).toBe(stderr);
    expect(project.leftovers()).toEqual([]);
  });
});

test("a requested arch that no object has is named", async () => {
  const project = new Project(22, { "only.hip": kernelSource("only") });
  await project.compile(GFX90A.compile, "only.hip");
  expect((await project.link(...BOTH.link, "-shared only.o")).stderr).toContain("no gfx1100 code in only.o");
});

test("a library's other archs make no image unless --should-extract asks for them", async () => {
  const project = new Project(22, { "app.hip": kernelSource("app", "lib"), "lib.hip": kernelSource("lib") });
  await project.compile(GFX90A.compile, "app.hip");
  await project.compile(BOTH.compile, "lib.hip");
  await project.run("llvm-ar rc libk.a lib.o");
  await project.link(...GFX90A.link, "-shared app.o libk.a -o out.so");
  expect(await kernelsByArch(project, "out.so")).toEqual({ gfx90a: ["app", "lib"] });
  await project.link(...GFX90A.link, "-shared app.o libk.a -o out.so -Wl,--should-extract=GFX1100");
  expect(await kernelsByArch(project, "out.so")).toEqual({ gfx90a: ["app", "lib"], gfx1100: ["lib"] });
});

test("a duplicate device symbol names both files", async () => {
  const twice = "__device__ int twice() { return 2; }";
  const project = new Project(22, { "a/x.hip": twice + kernelSource("a", "b"), "b/x.hip": twice + kernelSource("b") });
  await project.compile(GFX90A.compile, "a/x.hip", "b/x.hip");
  await project.run("llvm-ar rc libb.a b/x.o");
  const { stderr } = await project.tryLink({}, ...GFX90A.link, "-shared a/x.o libb.a");
  expect(stderr).toMatch(/duplicate symbol: twice\(\).*\n.* a\/x\.o\n.* libb\.a\(x\.o\)\n/);
});

test.skipIf(lacksCuda).each(["", "-foffload-lto"])("nvlink's errors name the user's object %s", async (lto) => {
  const project = new Project(22, {
    "use.cu": "__device__ int absent(); __global__ void k(int *p) { *p = absent(); }",
  });
  const { compile, link } = cuda("sm_80,sm_90", `-O2 ${lto}`);
  await project.compile(compile, "use.cu");
  const { stderr } = await project.tryLink({}, ...link, "-shared use.o");
  expect(stderr).toMatch(/_Z6absentv.*use\.o'? \[sm_90, sm_80\]/);
  expect(stderr).not.toContain(project.temporaries);
});

test("a tool that one target lacks does not hide another's error", async () => {
  const source = "__device__ int absent(); __global__ void k(int *p) { *p = absent(); }";
  const project = new Project(22, { "amd.hip": source, ...SCALE_SOURCES });
  await project.compile(GFX90A.compile, "amd.hip");
  await project.compile(hostOpenMp().compile, "scale.c");
  const { stderr } = await project.offlink("link --linker-path=/nowhere/ld -shared scale.o amd.o");
  expect(stderr).toMatch(/undefined .*absent\(\) \[gfx90a\]/);
  expect(stderr).toMatch(new RegExp(`device link for ${HOST_TRIPLE}: .*; device link for gfx90a: `));
});

test.each(["bfd", "lld", "mold"])(
  "make finds a link with ld.%s up to date, until a device input changes",
  async (linker) => {
    const { compile, link } = hostOpenMp();
    const project = new Project(22, { ...SCALE_SOURCES, "extra.c": "int extra;" }, "a $pécial #folder");
    await project.compile(compile, "scale.c");
    await project.compile(["-fPIC"], "extra.c");
    await project.run(["llvm-ar", "rc", "lib extra.a", "extra.o"]);
    await project.run(["llvm-ar", "rcT", "lib thin.a", "scale.o"]);
    const inputs = ["app.c", project.path("lib thin.a"), "-Xoffload-linker", "lib extra.a"];
    await project.link(
      ...link,
      `-fuse-ld=${linker} -x c`,
      inputs.slice(0, 1),
      "-x none",
      inputs.slice(1),
      "-Wl,--dependency-file=app.d -o app",
    );
    expect(await openMpImages(project, "app")).toHaveLength(1);

    project.write({ Makefile: "include app.d\napp:\n\tfalse\n" });
    const isUpToDate = async () => (await project.try({}, "make -q app")).status === 0;
    expect(await isUpToDate()).toBe(true);
    for (const file of ["lib extra.a", "scale.o"]) {
      await project.run("touch -d tomorrow", [file]);
      expect(await isUpToDate(), file).toBe(false);
      await project.run("touch -d yesterday", [file]);
    }
  },
);
