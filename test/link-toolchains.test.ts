/** Which toolchain a link uses, and what it needs of it. */

import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { MAJORS, provideLlvm } from "../scripts/toolchains.js";
import { GFX90A, kernelSource, kernelsByArch, linkedKernels, SCALE_SOURCES } from "./support/kernels.js";
import { hip, hostOpenMp } from "./support/languages.js";
import { BINDIR, Project } from "./support/project.js";

/** What is learnt of a younger file is never kept. */
const SETTLING_MS = 2_100;

test("the clang that calls is the one that counts, behind a launcher, under another name, and whatever PATH has", async () => {
  const project = new Project(19, { ...SCALE_SOURCES, mpicc: '#!/bin/sh\n"$REAL_CC" "$@"\nexit $?\n' });
  const { compile, link } = hostOpenMp();
  await project.compile(compile, "app.c", "scale.c");
  await project.run("mkdir -p llvm/bin");
  await project.run("chmod +x mpicc");
  await project.run(["cp", `${project.llvm}/bin/clang`, "llvm/bin/flang-19"]);
  await project.run(["ln", "-s", `${project.llvm}/bin/clang`, "llvm/bin"]);
  await project.run("mkdir -p wrapped/bin");
  await project.run(["cp", `${project.llvm}/bin/clang`, "wrapped/bin/clang.real"]);
  // LLVM 22 would refuse these objects.
  const env = { PATH: `${provideLlvm(22)}/bin:${process.env.PATH}`, REAL_CC: `${project.llvm}/bin/clang` };
  for (const driver of ["./mpicc", "llvm/bin/flang-19 --driver-mode=gcc", "wrapped/bin/clang.real"]) {
    await project.runWith({ env }, driver, ["-B", BINDIR], ...link, "app.o scale.o -o app");
    expect((await project.explain("app")).outcome, driver).toBe("linked");
    expect(await project.run("./app"), driver).toBe("15\n");
  }
});

test("a relative LD_LIBRARY_PATH counts from the link's folder", async () => {
  const project = new Project(22, { "k.hip": kernelSource("k") });
  await project.compile(GFX90A.compile, "k.hip");
  await project.run(["ln", "-s", `${project.llvm}/lib`, "libraries"]);
  const report = await project.linkWith({ env: { LD_LIBRARY_PATH: "libraries" } }, ...GFX90A.link, "-shared k.o");
  expect(report.targets).toMatchObject([{ mode: "partitioned" }]);
});

test("a linker that loads another library than before is another linker", async () => {
  const project = new Project(22, {
    ...SCALE_SOURCES,
    "library.c": `int execvp(const char *, char **); int version = VERSION;
      int link_with(char **args) { return execvp(args[0] = "ld.lld", args); }`,
    "linker.c": "int link_with(char **); int main(int count, char **args) { return link_with(args); }",
  });
  const { compile, link } = hostOpenMp();
  await project.run("mkdir first second");
  await project.run("clang -shared -fPIC -DVERSION=1 library.c -o second/liblldOwn.so");
  await project.run("clang linker.c -Lsecond -llldOwn -o ld.lld");
  await project.compile(compile, "app.c", "scale.c");
  await sleep(SETTLING_MS);
  const env = { LD_LIBRARY_PATH: `${project.path("first")}:${project.path("second")}:${project.llvm}/lib` };
  const isReused = async () =>
    (await project.linkWith({ env }, ...link, [`--ld-path=${project.path("ld.lld")}`], "app.o scale.o")).targets[0]
      .isReused;
  expect([await isReused(), await isReused()]).toEqual([false, true]);
  await project.run("clang -shared -fPIC -DVERSION=2 library.c -o first/liblldOwn.so");
  expect(await isReused()).toBe(false);
});

test("a linker that is killed while it is asked about itself is asked again", async () => {
  const project = new Project(22, {
    "first.hip": kernelSource("first", "second"),
    "second.hip": kernelSource("second"),
    ld: '#!/bin/sh\n[ -e spared ] || kill -KILL $$\nexec ld.bfd "$@"\n',
  });
  await project.run("chmod +x ld");
  await project.compile(GFX90A.compile, "first.hip", "second.hip");
  await project.run("llvm-ar rc libk.a second.o");
  await sleep(SETTLING_MS);
  // GNU ld takes nothing from an archive that comes first, and lld does.
  const line = [[`--ld-path=${project.path("ld")}`], "libk.a first.o"];
  expect((await project.tryLink({}, ...GFX90A.link, "-shared", ...line)).stderr).toContain("killed by signal 9");
  project.write({ spared: "" });
  expect(await linkedKernels(project, ...line)).toEqual(["first"]);
});

test.each(MAJORS)("LLVM %i needs neither the stock wrapper nor the stock bundler", async (major) => {
  const project = new Project(major, { ...SCALE_SOURCES, "k.hip": kernelSource("k") });
  await project.compile(hostOpenMp().compile, "app.c", "scale.c");
  await project.compile(GFX90A.compile, "k.hip");
  await project.run("mkdir -p bare/bin");
  await project.run(["cp", `${project.llvm}/bin/clang`, "bare/bin"]);
  await project.run(["ln", "-s", `${project.llvm}/bin/ld.lld`, "bare/bin"]);
  await project.run(["ln", "-s", `${project.llvm}/lib`, "bare/lib"]);
  const link = (...args) =>
    project.try({ env: { PATH: "/nowhere" } }, "bare/bin/clang -fuse-ld=lld", ["-B", BINDIR], ...args);

  await link(...hostOpenMp().link, "app.o scale.o -o app");
  expect(await project.run("./app")).toBe("15\n");
  await link(...GFX90A.link, "-shared k.o -o k.so");
  expect(await kernelsByArch(project, "k.so")).toEqual({ gfx90a: ["k"] });
  expect((await link(...GFX90A.link, "-shared k.o -Wl,--print-wrapped-module")).stderr).toContain(
    "does not implement --print-wrapped-module, and there is no clang-linker-wrapper beside",
  );
});

test("a toolchain with no shared libLLVM is told so once, and gets partitions when it has one", async () => {
  const project = new Project(22, { "k.hip": kernelSource("k") });
  // A program that loads no LLVM library, like a clang that has LLVM linked in.
  project.write({
    "clang.c": `int execv(const char *, char **);
      int main(int count, char **args) { return execv(args[0] = "${project.llvm}/bin/clang", args); }`,
  });
  await project.run("mkdir -p static/bin static/lib");
  await project.run("clang clang.c -o static/bin/clang");
  await project.compile(GFX90A.compile, "k.hip");
  const link = (env = {}) =>
    project.linkWith({ env: { OFFLINK_LLVM: "static", ...env } }, ...GFX90A.link, "-shared k.o");

  expect((await link({ OFFLINK_LTO: "whole" })).stderr).toBe("");
  const first = await link();
  expect(first.stderr).toMatch(
    /^offlink: note: .*static\/bin\/clang has no shared libLLVM.*LLVM_BUILD_LLVM_DYLIB.*\n$/,
  );
  expect(first.targets).toMatchObject([{ wholeProgramReason: expect.stringContaining("no shared libLLVM") }]);
  await project.offlink("stop");
  expect(await link()).toMatchObject({ stderr: "", targets: [{ isReused: true }] });

  await project.run(["ln", "-s", `${project.llvm}/lib/libLLVM-22.so`, "static/lib"]);
  await project.offlink("stop");
  expect(await link()).toMatchObject({ stderr: "", targets: [{ mode: "partitioned" }] });
});

test.each(MAJORS)("an aarch64 host gets aarch64 code that calls the runtime, on LLVM %i", async (major) => {
  const project = new Project(major, { "k.hip": kernelSource("k"), ...SCALE_SOURCES });
  const host = "--target=aarch64-unknown-linux-gnu";
  await project.compile([host, ...hip("gfx90a").compile], "k.hip");
  await project.compile([host, "-fopenmp -fopenmp-targets=aarch64-unknown-linux-gnu -fPIC"], "scale.c");
  // This machine need not have that host's C library.
  const bare = `${major === 19 ? "--device-linker" : "--device-compiler"}=aarch64-unknown-linux-gnu=-nostdlib`;
  await project.link(host, "--offload-link -fuse-ld=lld -nostdlib -shared k.o scale.o -o out.so -Xlinker", bare);

  expect(await kernelsByArch(project, "out.so")).toEqual({ gfx90a: ["k"] });
  const code = await project.run("llvm-objdump -d out.so");
  for (const call of ["__hipRegisterFatBinary", "__hipRegisterFunction", "__tgt_register_lib"]) {
    expect(code).toMatch(new RegExp(`\\tbl?\\t0x\\w+ <${call}@plt>`));
  }
  expect(await project.run("llvm-objdump --offloading out.so")).toMatch(/triple +aarch64-unknown-linux-gnu/);
});
