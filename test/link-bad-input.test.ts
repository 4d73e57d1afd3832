/** A link that cannot succeed names the file and the cause, and leaves nothing behind. */

import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { MAJORS, provideLlvm } from "../scripts/toolchains.js";
import { GFX90A, kernelSource, linkedKernels, SCALE_SOURCES } from "./support/kernels.js";
import { cuda, hostOpenMp } from "./support/languages.js";
import { BINDIR, lacksCuda, OFFLINK, Project, type RunOptions, type Words } from "./support/project.js";

/** Returns the messages of a command that must fail cleanly. */
async function refusal(project: Project, options: RunOptions, ...command: Words): Promise<string> {
  const before = readdirSync(project.folder);
  const { status, stderr } = await project.try(options, ...command, "-o out");
  expect(status, stderr).toBe(1);
  expect(stderr).not.toMatch(/internal error|\n\s+at /);
  expect(stderr).not.toContain(project.temporaries);
  expect(readdirSync(project.folder)).toEqual(before);
  expect(project.leftovers()).toEqual([]);
  expect((await project.explain("out")).outcome).toBe("failed");
  return stderr;
}

const CLANG = ["clang++", "-B", BINDIR];

async function withKernel(): Promise<Project> {
  const project = new Project(22, { "good.hip": kernelSource("good", "k"), "k.hip": kernelSource("k") });
  await project.compile(GFX90A.compile, "good.hip", "k.hip");
  return project;
}

function overwritten(bytes: Buffer, offset: number, length: number): Buffer {
  return Buffer.from(bytes).fill(0xee, offset, offset + length);
}

test("a truncated or corrupt object is named, also inside an archive", async () => {
  const project = await withKernel();
  const object = project.read("k.o");
  const binary = object.indexOf(Buffer.from([0x10, 0xff, 0x10, 0xad]));
  const bitcode = object.indexOf("BC\xc0\xde", binary, "latin1");
  const damaged = {
    "a cut header": object.subarray(0, 40),
    "half a file": object.subarray(0, object.length >> 1),
    "a byte short": object.subarray(0, -1),
    "a wild section table": overwritten(object, 40, 6),
    "no container magic": overwritten(object, binary, 4),
    "an unknown container version": overwritten(object, binary + 4, 4),
    "a wild container size": overwritten(object, binary + 8, 4),
    "a wild bitcode block": overwritten(object, bitcode + 8, 4),
    "noise in the module": overwritten(object, bitcode + 200, 1500),
  };
  for (const [damage, bytes] of Object.entries(damaged)) {
    project.write({ "bad.o": bytes });
    const stderr = await refusal(project, {}, CLANG, ...GFX90A.link, "-shared good.o bad.o");
    expect(stderr, damage).toMatch(/error: .*bad\.o.*: \w+/);
  }
  project.write({ "bad.o": damaged["a wild container size"] });
  await project.run("llvm-ar rc libbad.a bad.o");
  expect(await refusal(project, {}, CLANG, ...GFX90A.link, "-shared good.o libbad.a")).toMatch(
    /error: .*libbad\.a\(bad\.o\): \w+/,
  );
});

test("a truncated archive, and a thin one that has lost a member, are named", async () => {
  const project = await withKernel();
  await project.run("llvm-ar rc libk.a k.o");
  await project.run("llvm-ar rcT libthin.a k.o");
  project.write({ "libk.a": project.read("libk.a").subarray(0, -500) });
  await project.run("rm k.o");
  const link = (archive: string) => refusal(project, {}, CLANG, ...GFX90A.link, "-shared good.o", archive);
  expect(await link("libk.a")).toMatch(/error: .*libk\.a.*: \w+/);
  expect(await link("libthin.a")).toMatch(/error: .*libthin\.a\(k\.o\): no such file/);
});

test("a missing object, library or device library is named", async () => {
  const project = await withKernel();
  const link = (args: string) => refusal(project, {}, CLANG, ...GFX90A.link, "-shared k.o", args);
  expect(await link("-Wl,absent.o")).toContain("cannot find absent.o");
  expect(await link("-labsent")).toContain("cannot find -labsent");
  expect(await link("-Xoffload-linker -labsent")).toContain("unable to find library -labsent [gfx90a]");
});

test("a missing linker or toolchain is named", async () => {
  const project = await withKernel();
  const link = (env: RunOptions["env"], args: string) => refusal(project, { env }, [OFFLINK], "link -shared k.o", args);
  expect(await link({}, "")).toContain("no host linker was given; pass --linker-path");
  expect(await link({}, "--linker-path=/nowhere/ld")).toMatch(/cannot run \/nowhere\/ld: no such file/i);
  expect(await link({ OFFLINK_LLVM: "/nowhere" }, "--linker-path=ld")).toContain(
    "OFFLINK_LLVM=/nowhere: there is no bin/clang",
  );
});

test.skipIf(lacksCuda)("a missing CUDA tool is named", async () => {
  const project = new Project(22, { "k.cu": kernelSource("k") });
  const { compile, link } = cuda("sm_80");
  await project.compile(compile, "k.cu");
  await project.run("mkdir -p cuda/bin");
  const options = { env: { PATH: `${project.llvm}/bin:${project.path("cuda/bin")}` } };
  for (const tool of ["ptxas", "nvlink", "fatbinary"]) {
    const stderr = await refusal(project, options, CLANG, ...link, "--cuda-path=cuda -fuse-ld=lld -shared k.o");
    expect(stderr).toContain(`cannot find ${tool}`);
    const real = (await project.run(["sh", "-c", `command -v ${tool}`])).trim();
    await project.run(["ln", "-s", real, "cuda/bin"]);
  }
});

test.each(MAJORS)("objects of another LLVM are refused by name on LLVM %i", async (major) => {
  const other = MAJORS.find((candidate) => candidate !== major) ?? major;
  const project = new Project(major, { ...SCALE_SOURCES, "k.hip": kernelSource("k") });
  const compileWithOther = (...args: Words) =>
    project.runWith({ env: { LD_LIBRARY_PATH: undefined } }, [`${provideLlvm(other)}/bin/clang`], "-c", ...args);
  await project.compile(hostOpenMp().compile, "app.c");
  await compileWithOther(...hostOpenMp().compile, "scale.c");
  await compileWithOther(...GFX90A.compile, "k.hip");
  await project.run("llvm-ar rc libscale.a scale.o");
  const cause = `compiled by (LLVM ${other}|${other < major ? "an older" : "a newer"} LLVM), but the link uses LLVM ${major}`;
  expect(await refusal(project, {}, CLANG, ...hostOpenMp().link, "app.o libscale.a")).toMatch(
    new RegExp(`error: libscale.a\\(scale.o\\): ${cause}`),
  );
  expect(await refusal(project, {}, CLANG, ...GFX90A.link, "-shared k.o")).toMatch(new RegExp(`error: k.o: ${cause}`));
});

test("a failure of the host linker, or of a step after it, leaves no output and no temporaries", async () => {
  const project = await withKernel();
  expect(await refusal(project, {}, CLANG, ...GFX90A.link, "-shared -Wl,--defsym=a=absent k.o")).toContain("absent");
  project.write({ "llvm/bin/llvm-objcopy": "#!/bin/sh\nexit 3\n" });
  await project.run("chmod +x llvm/bin/llvm-objcopy");
  await project.run("cp", [`${project.llvm}/bin/clang`], "llvm/bin/clang");
  const stderr = await refusal(
    project,
    { env: { OFFLINK_LLVM: "llvm" } },
    [OFFLINK],
    "link --linker-path=/usr/bin/ld -r k.o",
  );
  expect(stderr).toContain("llvm-objcopy failed with status 3");
});

test("an object that is replaced during the link is linked again, and refused if that never ends", async () => {
  const project = await withKernel();
  project.write({
    "once/ld.lld": '#!/bin/sh\n[ ! -e good.o ] || mv good.o k.o\nexec ld.lld "$@"\n',
    "always/ld.lld": '#!/bin/sh\nprintf "\\0" >> k.o\nexec ld.lld "$@"\n',
  });
  await project.run("chmod +x once/ld.lld always/ld.lld");
  expect(await linkedKernels(project, "--ld-path=once/ld.lld k.o")).toEqual(["good"]);
  const stderr = await refusal(project, {}, CLANG, ...GFX90A.link, "--ld-path=always/ld.lld -shared k.o");
  expect(stderr).toMatch(/error: .*k\.o keeps changing during the link/);
});
