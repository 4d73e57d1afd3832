import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { pruneSwitches } from "../dist/daemon/partition/ir/prune.js";
import { hostOpenMp } from "./support/languages.js";
import { Project } from "./support/project.js";

const CASE_COUNT = 1200;

test("a large switch loses the cases that no caller reaches, and the program runs as before", async () => {
  const cases = Array.from(
    { length: CASE_COUNT },
    (_, n) => `case ${n - 5}: *p = *p * ${n} + 1; asm volatile("# case ${n}"); break;`,
  );
  const project = new Project(22, {
    "large.cpp": `#pragma omp declare target
      __attribute__((noinline)) static void sink(volatile int *p) { *p += 2; }
      __attribute__((noinline)) static void dispatch(volatile int *p, long n) {
        switch (n) { ${cases.join("\n")} default: sink(p); }
      }
      #pragma omp end declare target
      extern "C" int printf(const char *, ...);
      int main() {
        int v = 3;
        #pragma omp target map(tofrom : v)
        { dispatch(&v, 7); dispatch(&v, -2); dispatch(&v, 900); dispatch(&v, 5000); }
        printf("%d\\n", v);
      }`,
  });
  const { compile, link } = hostOpenMp("-O2 -foffload-lto");
  await project.compile(compile, "large.cpp");
  await project.link(...link, "large.o -o app -Wl,--save-temps");
  await project.linkStock(...link, "large.o -o stock");
  expect(await project.run("./app")).toBe(await project.run("./stock"));
  const texts = readdirSync(project.folder).filter((name) => /partition-\w+\.ll$/.test(name));
  const kept = texts.flatMap(
    (name) =>
      project
        .read(name)
        .toString()
        .match(/# case \d+/g) ?? [],
  );
  expect(kept.sort()).toEqual(["# case 12", "# case 3", "# case 905"]);
});

const padding = `  ; ${"x".repeat(100_000)}`;
const callee = (parameters = "i32 %0", last = "ret void") =>
  `define internal void @f(${parameters}) {\n${padding}\n  switch i32 %0, label %4 [\n    i32 1, label %2\n    i32 2, label %3\n  ]` +
  `\n\n2:\n  br label %4\n\n3:\n  br label %4\n\n4:\n  ${last}\n}`;
const CALL = "call void @f(i32 noundef 1)";

test("only the case of the literal is left", () => {
  expect(pruneSwitches([callee(), CALL, "call void @f2(i32 %9)"], "")[0]).toBe(
    callee().replace("    i32 2, label %3\n", "").replace("3:\n  br label %4\n\n", ""),
  );
});

test.each([
  ["a call with no literal", [callee(), CALL, "call void @f(i32 %5)"], ""],
  ["a use of its address", [callee(), CALL, "store ptr @f, ptr %1"], ""],
  ["a mention in a list", [callee(), CALL], "@llvm.used = appending global [1 x ptr] [ptr @f]"],
  ["a call of itself", [callee("i32 %0", "call void @f(i32 %7)"), CALL], ""],
  ["a phi that names a dead block", [callee("i32 %0", "%5 = phi i32 [ 0, %1 ], [ 1, %2 ], [ 2, %3 ]"), CALL], ""],
  ["variable arguments", [callee("i32 %0, ..."), CALL], ""],
  ["external linkage", [callee().replace("internal ", ""), CALL], ""],
])("%s keeps every case", (_, globals, rest) => {
  expect(pruneSwitches(globals, rest)[0] === globals[0]).toBe(true);
});
