/** Each flag reaches the stages that take it, and no others. */

import { describe, expect, test } from "vitest";
import { MAJORS } from "../scripts/toolchains.js";
import { hipImages, openMpImages, symbolsOf } from "./support/images.js";
import { GFX90A, kernelSource, kernelsByArch, SCALE_SOURCES } from "./support/kernels.js";
import { cuda, HOST_TRIPLE, hip, hostOpenMp } from "./support/languages.js";
import { BINDIR, lacksCuda, OFFLINK, Project, type Words } from "./support/project.js";

const WHOLE = { env: { OFFLINK_LTO: "whole" } };

/** With `k.o` for gfx90a, and `app.o` and `scale.o` for OpenMP on the host. */
async function withTwoTargets(major = 22, files = {}): Promise<Project> {
  const project = new Project(major, { "k.hip": kernelSource("k"), ...SCALE_SOURCES, ...files });
  await project.compile(GFX90A.compile, "k.hip");
  await project.compile(hostOpenMp().compile, "app.c", "scale.c");
  return project;
}

/** The linkers' commands that a dry run prints, by what they make. */
async function commandsOf(project: Project, ...args: Words): Promise<Record<string, string>> {
  const { stderr } = await project.runWith({}, [OFFLINK], "link --dry-run --linker-path=/usr/bin/ld", ...args);
  const lines = stderr.trimEnd().split("\n");
  return Object.fromEntries(lines.map((line) => [/<(\S+) image>/.exec(line)?.[1] ?? "host", `${line} `]));
}

describe.each(MAJORS)("on LLVM %i", (major) => {
  test("--device-linker reaches the device links that it names, and a change to it is never a hit", async () => {
    const project = await withTwoTargets(major);
    const markersIn = async (image) =>
      (await symbolsOf(project, image)).flatMap(({ name }) => (name.startsWith("to_") ? name : [])).sort();
    // LLVM 19 hands these to clang, and later versions to the linker.
    const define = (name: string) => `${major === 19 ? "-Wl," : ""}--defsym=${name}=1`;
    const line = [...hostOpenMp().link, "-shared k.o scale.o -o out.so"];
    await project.link(...line);
    await project.link(
      ...line,
      `-Xoffload-linker ${define("to_all")}`,
      `-Xoffload-linker-amdgcn-amd-amdhsa ${define("to_amd")}`,
    );
    expect(await markersIn((await hipImages(project, "out.so")).get("gfx90a"))).toEqual(["to_all", "to_amd"]);
    expect(await markersIn((await openMpImages(project, "out.so")).get("host"))).toEqual(["to_all"]);
    expect(await markersIn(project.read("out.so"))).toEqual([]);
  });

  test("-mllvm reaches LTO, and no linker that would refuse it", async () => {
    const project = await withTwoTargets(major, {
      "call.hip": "__device__ int callee(int v) { return v * v; }",
      "use.hip": "__device__ int callee(int); __global__ void use(int *p) { *p = callee(*p); }",
    });
    await project.compile(GFX90A.compile, "call.hip", "use.hip");
    const line = [...hostOpenMp("-O2").link, "-shared scale.o use.o call.o -o out.so"];
    const keepsCall = async (options, flags: string) => {
      await project.linkWith(options, ...line, flags);
      const symbols = await symbolsOf(project, (await hipImages(project, "out.so")).get("gfx90a"));
      return symbols.some(({ name }) => name.includes("callee"));
    };
    for (const options of [{}, WHOLE]) {
      expect(await keepsCall(options, "")).toBe(false);
      expect(await keepsCall(options, "-Wl,-mllvm,-inline-threshold=-100000")).toBe(true);
    }
    await project.link(...line, "-mllvm -inline-threshold=1");
  });

  test("-v shows the host linker's line, and does not make that linker talk", async () => {
    const project = await withTwoTargets(major);
    const { stdout, stderr } = await project.runWith(
      {},
      ["clang", "-B", BINDIR],
      ...hostOpenMp().link,
      "-v app.o scale.o",
    );
    expect(stderr).toMatch(/^ "\S*ld" .* -o a\.out .* app\.o scale\.o .*-lomptarget .*crtn\.o$/m);
    expect(stdout + stderr).not.toContain("attempt to open");
  });

  test("a probe of the linker's version gets the linker's answer", async () => {
    const project = await withTwoTargets(major);
    for (const flag of ["--version", "-v", "--help"]) {
      const probe = `-fuse-ld=lld -Wl,${flag} app.o scale.o`;
      const { status, stdout } = await project.tryLink({}, ...hostOpenMp().link, probe);
      expect({ status, stdout }, flag).toEqual({ status: 0, stdout: expect.stringMatching(/LLD \d|OVERVIEW: lld/) });
    }
  });

  test("remarks of the device link are shown, also on a hit", async () => {
    const project = await withTwoTargets(major);
    const line = [...GFX90A.link, "-Rpass-analysis=kernel-resource-usage -foffload-lto -shared k.o"];
    const first = await project.link(...line);
    expect(first.stderr).toMatch(/VGPRs: \d+ \[gfx90a\]/);
    expect(await project.link(...line)).toMatchObject({ stderr: first.stderr, targets: [{ isReused: true }] });
  });
});

test("--device-compiler goes by triple, and the wrapper's own options reach no linker", async () => {
  const project = await withTwoTargets();
  const own = "--arch=a --triple=t --whole-program --no-canonical-prefixes -compress --device-debug --cuda-path=/c";
  const commands = await commandsOf(
    project,
    `${own} --device-compiler=amdgcn-amd-amdhsa=-O1 --compiler-arg=-s --linker-arg=--no-gc-sections --wrapper-jobs=2 -z now k.o scale.o`,
  );
  expect(commands.host).toBe(' "/usr/bin/ld" <hip-wrapper> <openmp-wrapper> -z now k.o scale.o ');
  expect(commands.gfx90a).toContain(" -plugin-opt=O1 ");
  expect(commands[HOST_TRIPLE]).toMatch(/ -s .* --no-gc-sections /);
  expect(commands.gfx90a).toContain(" --no-gc-sections ");
  expect(commands.gfx90a + commands[HOST_TRIPLE]).not.toContain(" now ");
});

test.skipIf(lacksCuda)(
  "LLVM 19's own options set the level and the debug information, or go to its wrapper",
  async () => {
    const project = await withTwoTargets(19, { "nv.cu": kernelSource("nv") });
    await project.compile(cuda("sm_80").compile, "nv.cu");
    const commands = await commandsOf(project, "--opt-level=O1 --device-debug k.o");
    expect(commands.gfx90a).toContain(" -plugin-opt=O1 ");
    expect(commands.host).toBe(' "/usr/bin/ld" <hip-wrapper> k.o ');
    expect((await commandsOf(project, "--opt-level=O0 --device-debug nv.o")).sm_80).toContain(" -g ");

    for (const option of [
      "--clang-backend",
      "--builtin-bitcode=a=b",
      "--bitcode-library=a=b",
      "--offload-opt=-passes=dce",
    ]) {
      await project.offlink("link --linker-path=/usr/bin/ld -shared k.o", option);
      expect((await project.explain("a.out")).outcome, option).toBe("stock-wrapper");
    }
  },
);

test("the chosen linker and the sysroot reach the host triple's device link, and no GPU's", async () => {
  const project = await withTwoTargets();
  const lld = `${project.llvm}/bin/ld.lld`;
  const commands = await commandsOf(project, [`--linker-path=${lld}`], "--sysroot=/usr/.. -L/host/only k.o scale.o");
  expect(commands[HOST_TRIPLE]).toMatch(/^ ".*ld\.lld" --sysroot=\/usr\/\.\. .* -L\/host\/only /);
  expect(commands.gfx90a).not.toMatch(/sysroot|host\/only/);
});

test("the host linker's options arrive as written, with one wrapper object however many -o there are", async () => {
  const project = await withTwoTargets();
  const written = "-omagic -lto-O3 --library=m -rpath=/r -- k.o";
  expect((await commandsOf(project, written)).host).toBe(` "/usr/bin/ld" <hip-wrapper> ${written} `);
  for (const [flags, output] of [
    ["", "a.out"],
    ["-o first -o second", "second"],
    ["-ojoined", "joined"],
    ["--output=long", "long"],
  ]) {
    await project.run([OFFLINK], "link --linker-path=/usr/bin/ld -shared k.o", flags);
    expect(await kernelsByArch(project, output), flags).toEqual({ gfx90a: ["k"] });
    expect((await project.run("llvm-nm", output)).match(/\.fatbin_wrapper/g), flags).toHaveLength(1);
  }
  expect(await project.run("llvm-readelf -S a.out")).toMatch(/\.hip_fatbin .* 4096\n/);
});

test("a malformed option is named", async () => {
  const project = new Project();
  for (const [option, message] of Object.entries({
    "--wrapper-jobs=0": "--wrapper-jobs=0: expected a positive whole number or 'jobserver'",
    "--compression-level=high": "--compression-level=high: expected a whole number",
    "-o": "-o: missing argument",
  })) {
    const result = await project.offlink("link --linker-path=ld", option);
    expect(result).toMatchObject({ status: 1, stderr: `offlink: error: ${message}\n` });
  }
});

test("what offlink does not implement goes to the stock wrapper, with the reason", async () => {
  const project = await withTwoTargets(22, { "image.spv": "\x03\x02\x23\x07" });
  const { stderr } = await project.tryLink({}, ...hostOpenMp().link, "app.o scale.o -Wl,--print-wrapped-module -o app");
  expect(stderr).toContain("@.omp_offloading.descriptor");
  expect(await project.run("./app")).toBe("15\n");
  expect(await project.explain("app")).toMatchObject({
    outcome: "stock-wrapper",
    reason: expect.stringContaining("--print-wrapped"),
  });

  for (const [kind, reason] of Object.entries({ sycl: "SYCL", openmp: "for spirv64" })) {
    await project.run(
      `llvm-offload-binary -o device.bin --image=file=image.spv,triple=spirv64,arch=generic,kind=${kind}`,
    );
    await project.offlink("link --linker-path=/usr/bin/ld device.bin -o other");
    expect(await project.explain("other")).toMatchObject({
      outcome: "stock-wrapper",
      reason: `offlink does not link ${reason}`,
    });
  }
});

async function spansOf(project: Project, file: string) {
  return JSON.parse(project.read(file).toString()).traceEvents.filter(({ ph }) => ph === "X");
}

test("OFFLINK_DISABLE hands over any link, and explain says so", async () => {
  const project = new Project(22, { "k.hip": kernelSource("k") });
  const line = [...GFX90A.link, "-shared", await project.compile(GFX90A.compile, "k.hip"), "-o k.so"];
  await project.link(...line);
  await project.offlink("stop");
  const options = { env: { OFFLINK_DISABLE: "1" } };
  expect((await project.tryLink(options, ...line)).status).toBe(0);
  expect(await project.explain("k.so")).toMatchObject({ outcome: "stock-wrapper", reason: "OFFLINK_DISABLE is set" });
  const { stderr } = await project.tryLink(options, ...line, "-Wl,--compression-level=x");
  expect(stderr).not.toContain("offlink: ");
});

test("an edit to a response file of the device link makes a new image", async () => {
  const project = new Project(22, { "k.hip": kernelSource("k") });
  await project.compile(GFX90A.compile, "k.hip");
  for (const option of ["--device-linker=@device.rsp", "--device-compiler=-Wl,@device.rsp"]) {
    for (const name of ["first_name", "second_name"]) {
      project.write({ "device.rsp": `--soname=${name}` });
      await project.link(...GFX90A.link, "-shared k.o -o k.so -Xlinker", option);
      expect(project.read("k.so").includes(name), `${option} ${name}`).toBe(true);
    }
  }
});

test("a time trace holds the link's steps", async () => {
  const project = await withTwoTargets();
  const namesIn = async (file: string) => (await spansOf(project, file)).map(({ name }) => name);
  await project.link(
    ...GFX90A.link,
    "-shared k.o -o out.so -Wl,--wrapper-time-trace=,--wrapper-time-trace-granularity=0",
  );
  expect(await namesIn("out.so.time-trace")).toEqual(
    expect.arrayContaining(["link", "scan", "bundle", "link the host"]),
  );
  await project.link(
    ...GFX90A.link,
    "-shared k.o -Wl,--wrapper-time-trace=t.json,--wrapper-time-trace-granularity=9000000000",
  );
  expect(await namesIn("t.json")).toEqual([]);
});

describe("how many device links run at once", () => {
  const THREE = hip("gfx90a,gfx942,gfx1100");
  /** Stands in for lld, and waits until as many run as the test expects, or for ever. */
  const MEETING = `#!/bin/sh
    case "$*" in *mcpu=*)
      touch running/$$; ls running | wc -l >> counts
      while [ $(sort -n counts | tail -n 1) -lt $EXPECTED ]; do sleep 0.02; done
      sleep 0.1; rm running/$$
    esac
    exec ld.lld "$@"`;

  async function mostAtOnce(expected: number, flag: string, build: string | string[]): Promise<number> {
    const link = `clang++ -B '${BINDIR}' ${THREE.link.join(" ")} ${flag} -Wl,--device-compiler=-Btools -shared k.o`;
    const project = new Project(22, {
      "k.hip": kernelSource("k"),
      "tools/ld.lld": MEETING,
      "link.sh": link,
      Makefile: "all:\n\t+sh link.sh\n",
    });
    await project.compile(THREE.compile, "k.hip");
    await project.run("chmod +x tools/ld.lld");
    await project.run("mkdir running");
    const env = { ...WHOLE.env, OFFLINK_JOBS: "3", EXPECTED: `${expected}` };
    // Make complains of a token that is not given back.
    expect((await project.runWith({ env }, build)).stderr).toBe("");
    return Math.max(...project.read("counts").toString().trim().split("\n").map(Number));
  }

  test.each([
    [3, "", ""],
    [1, "--offload-jobs=1", ""],
    [2, "--offload-jobs=jobserver", "-j2"],
    [3, "--offload-jobs=jobserver", "-j8"],
  ])("%i with '%s' under make %s", async (expected, flag, make) => {
    expect(await mostAtOnce(expected, flag, `make -s ${make}`)).toBe(expected);
  });

  test("2 with one token in the named pipe of a newer make or Ninja, which gets it back", async () => {
    const script = `mkfifo tokens; exec 3<>tokens; printf + >&3
      MAKEFLAGS="-j2 --jobserver-auth=fifo:$PWD/tokens" sh link.sh && [ "$(head -c 1 <&3)" = + ]`;
    expect(await mostAtOnce(2, "--offload-jobs=jobserver", ["sh", "-c", script])).toBe(2);
  });
});

test.skipIf(lacksCuda).each(MAJORS)("the CUDA that links also bundles on LLVM %i", async (major) => {
  // After LLVM 19, clang gives no flag of the user's to the ptxas that runs at link time.
  const ptxas = major === 19 ? /^ptxas .*--maxrregcount=40/m : /^ptxas .*sm_80/m;
  const project = new Project(major, { "k.cu": kernelSource("k") });
  const { compile, link } = cuda("sm_80", "-O2 -foffload-lto");
  await project.compile(compile, "k.cu");
  project.write({ "cuda/include/cuda.h": "#define CUDA_VERSION 12080\n", "cuda/nvvm/libdevice/libdevice.10.bc": "" });
  await project.run("mkdir -p cuda/lib64");
  for (const tool of ["ptxas", "nvlink", "fatbinary"]) {
    project.write({
      [`cuda/bin/${tool}`]: `#!/bin/sh\necho ${tool} "$@" >> '${project.path("log")}'\nexec ${tool} "$@"\n`,
    });
    await project.run(`chmod +x cuda/bin/${tool}`);
  }
  for (const options of [{}, WHOLE]) {
    await project.linkWith(
      options,
      ...link,
      [`-Wl,--cuda-path=${project.path("cuda")}`],
      "-Xcuda-ptxas --maxrregcount=40 -shared k.o",
    );
    const log = project.read("log").toString();
    for (const call of [ptxas, /^fatbinary -64/m]) expect(log).toMatch(call);
    await project.run("rm log");
  }
});
