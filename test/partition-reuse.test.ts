import { setTimeout } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { codeGeneratorsOf } from "./support/daemon.js";
import { saveImage } from "./support/images.js";
import { GpuProgram, HIP_22, KERNEL_LANGUAGES, kernel, OPENMP, targetRegion } from "./support/partitioned.js";
import { BINDIR, words } from "./support/project.js";

const SOURCES = {
  "math.cpp": `
    __device__ unsigned cube(unsigned v) { return v * v * v; }
    __device__ unsigned halve(unsigned v) { return v / 2; }`,
  "a.cpp": `__device__ unsigned cube(unsigned), halve(unsigned);
    static __device__ unsigned counter;
    ${kernel("k_a1", "v += 1 + counter++")} ${kernel("k_a2", "v = cube(v)")} ${kernel("k_a3", "v = halve(v) + counter")}`,
  "b.cpp": `__device__ unsigned cube(unsigned);\n${kernel("k_b1", "v = cube(v + 1)")} ${kernel("k_b2")}`,
  "host.cpp": "int host_only() { return 1; }",
};

async function edit(program: GpuProgram, file: string, from: string, to: string): Promise<void> {
  program.edit(file, from, to);
  await program.recompile(file);
}

async function expectSameAsCold(program: GpuProgram, env = {}): Promise<void> {
  const cold = { OFFLINK_CACHE_DIR: `${program.cache}-cold`, OFFLINK_DAEMON: "0", ...env };
  await program.linkWith({ env: cold }, ...program.linkArguments("cold"));
  expect(program.read("cold").equals(program.read("app"))).toBe(true);
}

function manyKernels(count: number): string {
  return Array.from({ length: count }, (_, index) => kernel(`k_${index}`, `v += ${index}; BALLAST`)).join("");
}

describe.each(KERNEL_LANGUAGES)("$name", (vendor) => {
  test("an edit recompiles only the kernels that it reaches, to the bytes of a cold link", async () => {
    const program = await GpuProgram.of(vendor, SOURCES);
    expect(await program.recompiledKernels()).toEqual(["k_a1", "k_a2", "k_a3", "k_b1", "k_b2"]);

    await edit(program, "a.cpp", "v += 1 +", "\nv += 2 +");
    expect(await program.recompiledKernels()).toEqual(["k_a1"]);
    await edit(program, "math.cpp", "v * v * v", "v * v * v + 1");
    expect(await program.recompiledKernels()).toEqual(["k_a2", "k_b1"]);
    await edit(program, "b.cpp", "__device__", `${kernel("k_b0", 'v += "new"[v]')}__device__`);
    expect(await program.recompiledKernels()).toEqual(["k_b0"]);
    await edit(program, "host.cpp", "return 1", "return 2");
    expect((await program.relink()).isReused).toBe(true);

    await expectSameAsCold(program, { OFFLINK_JOBS: "3", OFFLINK_MAX_MEMORY: "1M" });
  });

  test("partitions that share a batch give the bytes that they give alone", async () => {
    const bodies = ["v = cube(v)", "v = table[v & 1](v)", "v = v * 1.5f + v / 3.f", "v += counter++"];
    const kernels = Array.from({ length: 16 }, (_, index) => kernel(`k_${index}`, `${bodies[index % 4]} + ${index}`));
    const source = `__device__ unsigned cube(unsigned), halve(unsigned), counter;
      __device__ unsigned (*table[])(unsigned) = {cube, halve};\n${kernels.join("")}`;
    const program = await GpuProgram.of(vendor, { "math.cpp": SOURCES["math.cpp"], "a.cpp": source });
    program.env.OFFLINK_JOBS = "1";
    expect((await program.relink()).partitionCount).toBeGreaterThan(12);
    // With more cores than partitions there are no batches. The cap on memory runs them one at a time.
    await expectSameAsCold(program, { OFFLINK_JOBS: "64", OFFLINK_MAX_MEMORY: "1M" });
  });
});

describe.each(OPENMP)("$name", (vendor) => {
  test("kernels that an edit only renames are reused under their new names", async () => {
    const regions = Array.from({ length: 4 }, (_, index) =>
      targetRegion(`step${index}`, `v += ${1000 + index}; BALLAST`),
    );
    const program = await GpuProgram.of(vendor, { "a.cpp": regions.join("") });
    const namesBefore = await program.recompiledKernels();
    expect(namesBefore).toHaveLength(4);

    await edit(program, "a.cpp", "void step0", "\n\nvoid step0");
    expect(await program.recompiledKernels()).toEqual([]);
    const { resources } = await program.linkAndCompare();
    expect(namesBefore.filter((name) => resources.has(name))).toEqual([]);

    await edit(program, "a.cpp", "1003", "\n2003");
    expect(await program.recompiledKernels()).toContainEqual(expect.stringContaining("step3"));
    await expectSameAsCold(program);
  });
});

test("with -g, an edit costs its own file's kernels and no other's", async () => {
  const program = await GpuProgram.of(HIP_22, { "a.cpp": manyKernels(4), "b.cpp": kernel("k_b", "BALLAST") }, "-O2 -g");
  await program.relink();
  await edit(program, "a.cpp", "v += 2;", "\nv += 20;");
  expect(await program.recompiledKernels()).toEqual(["k_0", "k_1", "k_2", "k_3"]);
  const image = saveImage(program, await program.imageOf("app"));
  expect(await program.run("llvm-dwarfdump --verify", image)).toContain("No errors");
  expect(await program.run("llvm-dwarfdump --name=k_3", image)).toMatch(/DW_AT_decl_line\s+\(5\)/);
});

test("a file with no device code, and the order of files, cost no kernel", async () => {
  const program = await GpuProgram.of(HIP_22, SOURCES);
  await program.relink();
  program.write({ "more.cpp": "int more() { return 3; }" });
  program.inputs = [...(await program.recompile("more.cpp")), ...program.inputs.toReversed()];
  expect(await program.recompiledKernels()).toEqual([]);
});

test("programs on one library share its partitions, also when they link at the same moment", async () => {
  const sources = { "one.cpp": kernel("k_one"), "two.cpp": kernel("k_two", "v++"), "library.cpp": manyKernels(6) };
  const program = await GpuProgram.of(HIP_22, sources);
  await program.run("llvm-ar rc libshared.a library.o");
  await program.offlink("start");
  const reports = await Promise.all(
    ["one", "two"].map((name) => {
      program.inputs = [`${name}.o`, "-Wl,--whole-archive,libshared.a,--no-whole-archive"];
      return program.link(...program.linkArguments(name));
    }),
  );
  const compiled = reports.flatMap(({ targets }) => targets[0].recompiled.flatMap(({ roots }) => roots));
  expect(
    compiled
      .filter((name) => name.startsWith("k_"))
      .sort()
      .join(),
  ).toBe("k_0,k_1,k_2,k_3,k_4,k_5,k_one,k_two");
});

test("kernels that share much code which is not inlined are compiled together", async () => {
  const kernels = Array.from({ length: 8 }, (_, index) => kernel(`k_${index}`, "v = large(v)")).join("");
  const large = `__device__ __attribute__((noinline)) unsigned large(unsigned v) { BALLAST return v; }\n`;
  const { symbols } = await (await GpuProgram.of(HIP_22, { "a.cpp": large + kernels })).linkAndCompare();
  expect(symbols.filter(({ name }) => name === "_Z5largej")).toHaveLength(1);
});

describe("code-generation flags", () => {
  const LOOP = kernel("k_loop", "for (unsigned i = 0; i < p[1]; i++) v = v * p[i] + 1");

  test.each([
    "-Xoffload-linker --lto-O0",
    "-Xoffload-linker --lto-CGO0",
    "-Xoffload-linker -mllvm=-amdgpu-scalarize-global-loads=false",
    "-Xoffload-linker -plugin-opt=-mattr=-flat-for-global,+unaligned-access-mode,-load-store-opt",
  ])("%s gives the code that a whole-program link gives", async (flag) => {
    const program = await GpuProgram.of(HIP_22, { "a.cpp": LOOP });
    const code = async (image: Buffer) =>
      (await program.run("llvm-objdump -d --no-leading-addr", saveImage(program, image)))
        .replace(/\/\/.*|.*file format.*|\s*s_nop.*/g, "")
        .trim();
    const plain = await program.linkAndCompare();
    const { image, stockImage, target } = await program.linkAndCompare(flag);
    expect(target.recompiled.flatMap(({ roots }) => roots)).toContain("k_loop");
    expect(await code(image)).toBe(await code(stockImage));
    expect(await code(plain.image)).toBe(await code(plain.stockImage));
  });

  test.each([
    ["-Xoffload-linker --lto-newpm-passes=instcombine", "", /cannot honour --lto-newpm-passes/],
    ["-Xoffload-linker -plugin-opt=-amdgpu-enable-hipstdpar", "", /cannot honour .*hipstdpar/],
    ["-Xoffload-linker --wrap=cube", "", /cannot honour --wrap=cube/],
    [
      "",
      'extern __device__ char __start_table[]; __global__ void k(char **p) { *p = __start_table; } __device__ __attribute__((section("table"), used)) char entry = 1;',
      /__start_table/,
    ],
  ])("what partitions cannot honour is linked whole, with the reason: %s", async (flag, source, reason) => {
    const program = await GpuProgram.of(HIP_22, { "a.cpp": LOOP + source });
    expect(await program.relink(flag)).toMatchObject({
      mode: "whole-program",
      wholeProgramReason: expect.stringMatching(reason),
    });
    await program.linkStock(...program.linkArguments("stock", flag));
    expect((await program.imageOf("app")).equals(await program.imageOf("stock"))).toBe(true);
    expect((await program.offlink("explain app")).stdout).toMatch(reason);
  });
});

describe("code that speaks of the whole program gets the stock image, with the reason", () => {
  async function expectWhole(program: GpuProgram, source: string, flags: string, reason: RegExp): Promise<Buffer> {
    program.write({ "a.cpp": source });
    await program.compile([...program.language.compile, "-include prelude.h", flags], "a.cpp");
    program.inputs.push("a.o");
    expect((await program.relink()).wholeProgramReason).toMatch(reason);
    await program.linkStock(...program.linkArguments("stock"));
    const image = await program.imageOf("app");
    expect(image.equals(await program.imageOf("stock"))).toBe(true);
    return image;
  }

  test("module-level assembly", async () => {
    const program = new GpuProgram(HIP_22);
    // clang keeps a source's own out of device code.
    program.write({ "note.ll": 'target triple = "amdgcn-amd-amdhsa"\nmodule asm ".ident \\22from assembly\\22"\n' });
    await program.run("opt note.ll -o note.bc");
    program.inputs = ["-Xoffload-linker", "note.bc"];
    const image = await expectWhole(program, kernel("k_a"), "", /^note\.bc: it has module-level assembly/);
    expect(image.includes("from assembly")).toBe(true);
  });

  test("buffered printf", async () => {
    const source = `extern "C" __device__ int printf(const char *, ...);
      extern "C" __device__ __attribute__((address_space(1))) void *__printf_alloc(unsigned) { return 0; }
      ${kernel("k_a", 'printf("value %u", v)')}`;
    const image = await expectWhole(new GpuProgram(HIP_22), source, "-mprintf-kind=buffered", /buffered printf/);
    expect(image.includes("value %u")).toBe(true);
  });
});

test("explain names what was recompiled, the input that caused it, and where the time went", async () => {
  const program = await GpuProgram.of(HIP_22, SOURCES);
  await program.relink();
  await edit(program, "math.cpp", "v / 2", "v / 3");
  await program.relink();
  const { stdout } = await program.offlink("explain");
  expect(stdout).toMatch(/^gfx90a: \d+ partitions, \d+ reused and 1 recompiled\n {2}changed: math\.o\n/m);
  expect(stdout).toMatch(/ms {2}k_a3, after a change in math\.o\n/);
  expect(stdout).toMatch(/gfx90a: compile partitions\n[\s\S]*link the host\n.*in all\n/);
  expect(await program.offlink("explain other")).toMatchObject({ stderr: expect.stringContaining("no link of other") });
});

describe("while a code generator works", () => {
  /** Stops the daemon's one code generator, and starts a link that needs it. */
  async function startStalledLink(...terminal: string[]) {
    const program = await GpuProgram.of(HIP_22, SOURCES);
    Object.assign(program.env, { TERM: "xterm", OFFLINK_JOBS: "1" });
    await program.relink();
    const daemon = await program.daemonPid();
    const [generator] = codeGeneratorsOf(daemon);
    process.kill(generator, "SIGSTOP");
    await edit(program, "math.cpp", "v / 2", "v / 3");
    const command = words([["clang++", "-B", BINDIR], ...program.linkArguments("app")]);
    const link = program.start({}, terminal.length > 0 ? [...terminal, `'${command.join("' '")}'`] : command);
    return { program, daemon, generator, ...link };
  }

  test.each(["SIGKILL", "SIGSEGV"])("its death by %s takes nothing with it, and leaves no trace", async (signal) => {
    const { program, daemon, generator, result } = await startStalledLink();
    await setTimeout(1000);
    process.kill(generator, signal);
    if (signal !== "SIGKILL") process.kill(generator, "SIGCONT");
    expect(await result).toMatchObject({ status: 0 });
    expect(await program.daemonPid()).toBe(daemon);
    expect((await program.explain("app")).targets[0].mode).toBe("partitioned");
    await expectSameAsCold(program);
  });

  test("a long link shows progress on a terminal, and clears it", async () => {
    const { generator, child, result } = await startStalledLink("script", "/dev/null", "-qec");
    child.stdout?.on("data", (chunk) => chunk.includes("jobs done") && process.kill(generator, "SIGCONT"));
    const { status, stdout } = await result;
    expect(status).toBe(0);
    expect(stdout).toMatch(/offlink: linking device code, \d+ of \d+ jobs done, \d+ s\r.\[K$/);
  });

  test("a long link is silent on a pipe", async () => {
    const { generator, result } = await startStalledLink();
    await setTimeout(3000);
    process.kill(generator, "SIGCONT");
    const { status, stdout, stderr } = await result;
    expect([status, stdout, stderr.includes("offlink")]).toEqual([0, "", false]);
  });
});
