import { describe, expect, test } from "vitest";
import type { Major } from "../scripts/toolchains.js";
import { hostOpenMp } from "./support/languages.js";
import { Project } from "./support/project.js";
import { seededRandom } from "./support/random.js";
import { TangledProgram } from "./support/tangled-program.js";

const CASES: [Major, string][] = [
  [22, "-O2 -foffload-lto"],
  [19, "-O3 -foffload-lto"],
  [22, "-O0 -g -foffload-lto"],
  [19, "-O1 -g -foffload-lto"],
  [22, "-O2 -foffload-lto=thin"],
];
/** Set it to try other programs. */
const FIRST_SEED = Number(process.env.TEST_SEED ?? 1);
const ROUNDS = 4;

test.each(CASES.map(([major, flags], index) => ({ major, flags, seed: FIRST_SEED + index })))(
  "through random edits, a program runs as the stock link's and equals a cold link: LLVM $major $flags, seed $seed",
  async ({ major, flags, seed }) => {
    const random = seededRandom(seed);
    const program = new TangledProgram(random);
    const project = new Project(major);
    const { compile, link } = hostOpenMp(`-std=c++17 ${flags}`);
    const inputs = "-fuse-ld=lld main.o file0.o file1.o file2.o librest.a";
    let written: Record<string, string> = {};

    for (let round = 0; round < ROUNDS; round++) {
      const changed = Object.entries(program.sources()).filter(([name, text]) => written[name] !== text);
      written = program.sources();
      project.write(Object.fromEntries(changed));
      await project.compile(compile, ...changed.map(([name]) => name).filter((name) => name.endsWith(".cpp")));
      await project.run("llvm-ar rc librest.a file3.o unused.o file4.o");

      const [target] = (await project.link(...link, inputs, "-o app")).targets;
      expect(target).toMatchObject({ mode: "partitioned", wholeProgramReason: null });
      expect(target.partitionCount).toBeGreaterThan(3);
      await project.linkStock(...link, inputs, "-o stock");
      expect(await project.run("./app"), `round ${round}`).toBe(await project.run("./stock"));

      const env = { OFFLINK_CACHE_DIR: `${project.cache}${round}`, OFFLINK_DAEMON: "0", OFFLINK_JOBS: `${1 + round}` };
      await project.linkWith({ env }, ...link, inputs, "-o cold");
      expect(project.read("cold").equals(project.read("app")), `round ${round}`).toBe(true);

      for (let count = 1 + random.below(2); count > 0; count--) program.edit();
    }
  },
);

test.each(["-O0", "-O2"])("an address is the same in every partition, however it gets there: %s", async (level) => {
  const bulk = "v = (v ^ (v >> 7)) * 2654435761u + 1; v += v >> 11; ".repeat(150);
  const region = (statements: string) => `#pragma omp target map(tofrom : v, same)\n{ ${statements}\n${bulk} }`;
  const project = new Project(22, {
    "main.cpp": `extern "C" int printf(const char *, ...);
      #pragma omp declare target
      static const char *const text = "in\\0an initialiser", *cursor = text, *kept, *constructed;
      extern const char *const names[] = {"in\\0a table", "other"};
      inline const char *motto() { return "in\\0a function"; }
      inline const char *greeting() { return "in\\0a constructor"; }
      static struct Early { Early() { constructed = greeting(); } } early;
      static int next(int v) { return v + 1; }
      static int (*stored)(int);
      #pragma omp end declare target
      int main(int count, char **) {
        unsigned v = count; int same[5];
        ${region("cursor += 2; same[0] = cursor - text == 2; same[1] = names[count - 1] == names[0];")}
        ${region("kept = motto();")}
        ${region("same[2] = kept == motto(); same[3] = constructed == greeting();")}
        ${region("auto passed = next;\n#pragma omp parallel firstprivate(passed) num_threads(1)\nstored = passed;")}
        ${region("same[4] = stored == next;")}
        for (int answer : same) printf("%d", answer);
      }`,
  });
  const { compile, link } = hostOpenMp(`${level} -foffload-lto`);
  await project.compile(compile, "main.cpp");
  const [target] = (await project.link(...link, "-fuse-ld=lld main.o -o app")).targets;
  expect(target.partitionCount).toBeGreaterThan(3);
  await project.linkStock(...link, "-fuse-ld=lld main.o -o stock");
  expect([await project.run("./app"), await project.run("./stock")]).toEqual(["11111", "11111"]);
});

/** Links `library`, which is all for the device, with a main function that has `body`. */
async function linkAndRun(library: string, declarations: string, body: string, flags = "") {
  const declared = (text: string) => `#pragma omp declare target\n${text}\n#pragma omp end declare target\n`;
  const project = new Project(22, {
    "library.cpp": declared(library),
    "main.cpp": `extern "C" int printf(const char *, ...);\n${declared(declarations)}
      int main(int count, char **) { int v = count;\n${body}\nprintf("%d", v); }`,
  });
  const { compile, link } = hostOpenMp(`-O2 -foffload-lto ${flags}`);
  const inputs = await project.compile(compile, "main.cpp", "library.cpp");
  const [target] = (await project.link(...link, inputs, "-fuse-ld=lld -o app")).targets;
  await project.linkStock(...link, inputs, "-fuse-ld=lld -o stock");
  return { ...target, outputs: [await project.run("./app"), await project.run("./stock")] };
}

const onDevice = (statement: string) =>
  `#pragma omp target map(tofrom : v)\n{ ${statement}; asm volatile("// ${"weighs much ".repeat(2000)}"); }\n`;

test("a call that the back end makes reaches the program's own hidden function", async () => {
  const library = 'extern "C" double fmod(double, double) { return 42; }';
  const body = onDevice("v = __builtin_fmod(v * 7.5, 2)");
  expect(await linkAndRun(library, "", body, "-fvisibility=hidden -fno-math-errno")).toMatchObject({
    mode: "partitioned",
    outputs: ["42", "42"],
  });
});

test("a function that another file declares as an array has one address", async () => {
  const declarations = 'extern "C" char entry[]; static char *volatile kept;';
  const body = onDevice("kept = entry") + onDevice("v = kept == entry");
  expect(await linkAndRun('extern "C" int entry() { return 1; }', declarations, body)).toMatchObject({
    mode: "partitioned",
    outputs: ["1", "1"],
  });
});

test("a function has one address, whether it is an argument or is stored", async () => {
  const library = `int (*volatile stored)(), (*volatile passed)();
    extern "C" int forward() { return stored(); }
    __attribute__((noinline)) void pass(int (*f)()) { passed = f; }`;
  const declarations =
    'extern int (*volatile stored)(), (*volatile passed)(); extern "C" int forward(); void pass(int (*)());';
  const body = onDevice("stored = forward; pass(forward); v = stored == passed");
  expect(await linkAndRun(library, declarations, body)).toMatchObject({ mode: "partitioned", outputs: ["1", "1"] });
});

test("functions that are put in .init_array by hand run in their order", async () => {
  const step = (n: number) => `static void step${n}() { trail = trail * 10 + ${n}; }
    __attribute__((used, section(".init_array"))) static void (*entry${n})() = step${n};\n`;
  const library = `int trail;\n${[1, 2, 3, 4, 5].map(step).join("")}`;
  expect((await linkAndRun(library, "extern int trail;", onDevice("v = trail"))).outputs).toEqual(["12345", "12345"]);
});

test.each([
  { earlier: "-DMARK=", later: "-DMARK= -mstack-alignment=64" },
  { earlier: "-DMARK=__attribute__((retain,used))", later: "-DMARK=" },
])("a code generator keeps nothing of $earlier for $later", async ({ earlier, later }) => {
  const variables = Array.from({ length: 60 }, (_, index) => `MARK int variable${index} = ${index + 1};`).join("\n");
  const project = new Project(22, {
    "main.cpp": `#pragma omp declare target\n${variables}\nextern "C" int puts(const char *);\n#pragma omp end declare target
      int main() { int v = 0;\n${onDevice('puts("text")')}}`,
  });
  project.env.OFFLINK_JOBS = "1";
  const link = [...hostOpenMp("-O2 -foffload-lto").link, "main.o"];
  for (const flags of [earlier, later]) {
    await project.compile(hostOpenMp(`-O2 -foffload-lto ${flags}`).compile, "main.cpp");
    expect((await project.link(...link, "-o app")).targets[0].mode).toBe("partitioned");
  }
  await project.linkWith({ env: { OFFLINK_CACHE_DIR: `${project.cache}2`, OFFLINK_DAEMON: "0" } }, ...link, "-o cold");
  expect(project.read("cold").equals(project.read("app"))).toBe(true);
});

/** `members` are machine code, which the host triple's device link takes from a static library too. */
async function runWithStaticLibrary(members: string[], device: string, body: string, flags = "") {
  const sources = Object.fromEntries(members.map((text, index) => [`member${index}.cpp`, text]));
  const project = new Project(22, {
    ...sources,
    "main.cpp": `extern "C" int printf(const char *, ...);
      #pragma omp declare target\n${device}\n#pragma omp end declare target
      int main() { int v = 0;\n${body}printf("%d", v); }`,
  });
  const { compile, link } = hostOpenMp(`-O2 -foffload-lto ${flags}`);
  await project.compile(compile, "main.cpp");
  await project.run("llvm-ar rc library.a", await project.compile(["-O2 -fPIC"], ...Object.keys(sources)));
  const [target] = (await project.link(...link, "-fuse-ld=lld main.o library.a -o app")).targets;
  await project.linkStock(...link, "-fuse-ld=lld main.o library.a -o stock");
  return { ...target, outputs: [await project.run("./app"), await project.run("./stock")] };
}

const partitioned = (output: string) => ({ mode: "partitioned", outputs: [output, output] });

describe("with a static library", () => {
  const strongHook = "int base() { return 100; } int hook() { return 2; }";
  const callBoth = onDevice("v = base()") + onDevice("v += hook()");

  describe.each(["-fvisibility=default", "-fvisibility=hidden"])("%s", (flags) => {
    test("a weak function yields to the library's", async () => {
      const device = "int base(); __attribute__((weak)) int hook() { return 1; }";
      expect(await runWithStaticLibrary([strongHook], device, callBoth, flags)).toMatchObject(partitioned("102"));
    });

    test("the library's weak symbols yield to the program's", async () => {
      const member = `#define WEAK __attribute__((weak))
        WEAK int hook() { return 1; } WEAK int optional(); WEAK int level = 1;
        int base() { return 100 * hook() + 10 * (optional ? optional() : 1) + level; }`;
      const device = "int base(); int hook() { return 2; } int optional() { return 3; } int level = 4;";
      const result = await runWithStaticLibrary([member], device, onDevice("v = base()"), flags);
      expect(result).toMatchObject(partitioned("234"));
    });

    test("a function has the address that the library sees", async () => {
      const member = `int plain(), aliased(); inline int inlined() { return 3; }
        int which(int (*f)()) { return f == plain ? 1 : f == aliased ? 2 : f == inlined ? 3 : 0; }`;
      const device = `int which(int (*)()); int plain() { return 1; } inline int inlined() { return 3; }
        extern "C" int real() { return 2; } int aliased() __attribute__((alias("real")));`;
      const body = ["plain", "real", "inlined"].map((name) => onDevice(`v = 10 * v + which(${name})`)).join("");
      expect(await runWithStaticLibrary([member], device, body, flags)).toMatchObject(partitioned("123"));
    });
  });

  test("a member is taken, and its constructor runs, though the optimiser removes the only call of it", async () => {
    const members = [
      "int plugins; int count() { return plugins; }",
      "extern int plugins; static int enrolled = ++plugins; void trace() {}",
    ];
    const device = "int count(); void trace(); bool isTracing() { return false; }";
    const body = onDevice("if (isTracing()) trace(); v = count()");
    // The call then lasts until the link, as it would if the answer were in another file.
    const result = await runWithStaticLibrary(members, device, body, "-Xclang -disable-llvm-passes");
    expect(result).toMatchObject(partitioned("1"));
  });

  test("a weak alias makes the link whole, and yields to the library's function", async () => {
    const device = `int base(); extern "C" int fallback() { return 1; }
      int hook() __attribute__((weak, alias("fallback")));`;
    expect(await runWithStaticLibrary([strongHook], device, callBoth)).toMatchObject({
      wholeProgramReason: expect.stringContaining("_Z4hookv is a weak alias"),
      outputs: ["102", "102"],
    });
  });
});
