import { describe, expect, test } from "vitest";
import { MAJORS } from "../scripts/toolchains.js";
import { hostOpenMp } from "./support/languages.js";
import { Project } from "./support/project.js";

const SOURCES = {
  "main.cpp": `
    #include <cstdio>
    #include <omp.h>
    int scaled(int), shifted(int), from_shared_library(int);
    #pragma omp declare target
    extern int factor;
    struct Seed { int value; Seed() : value(40 + factor) {} };
    Seed seed;
    #pragma omp end declare target
    int main() {
      int on_device = 0, seen = 0;
      factor = 100; // The device keeps its own copy.
      #pragma omp target map(from : on_device, seen)
      { on_device = !omp_is_initial_device(); seen = seed.value; }
      printf("%d %d %d %d %d\\n", on_device, seen, scaled(5), shifted(5), from_shared_library(5));
    }`,
  "scale.cpp": `
    #pragma omp declare target
    int factor = 3;
    #pragma omp end declare target
    int scaled(int v) {
      #pragma omp target map(tofrom : v)
      v *= factor++;
      return v;
    }`,
  "shift.cpp": `
    #pragma omp declare target
    extern int factor;
    #pragma omp end declare target
    int shifted(int v) {
      int sum = 0;
      #pragma omp target teams distribute parallel for reduction(+ : sum)
      for (int i = 0; i < 10; i++) sum += v + i + (factor > 50);
      return sum;
    }`,
  "shared.cpp": `
    int from_shared_library(int v) {
      #pragma omp target map(tofrom : v)
      v *= v;
      return v;
    }`,
};

describe.each(MAJORS)("OpenMP offload to the host on LLVM %i", (major) => {
  test.each(["", "-foffload-lto"])("prints what the stock link prints, with each linker %s", async (lto) => {
    const project = new Project(major, SOURCES);
    const { compile, link } = hostOpenMp(`-O2 ${lto}`);
    await project.compile(compile, ...Object.keys(SOURCES));
    await project.run("llvm-ar rc libshift.a shift.o");
    const libraries = "-L. -lshift -lshared -Wl,-rpath,$ORIGIN";

    await project.linkStock(...link, "-shared shared.o -o libshared.so");
    await project.linkStock(...link, "main.o scale.o", libraries, "-o stock");
    const expected = await project.run("./stock");
    expect(expected).toBe("1 43 15 95 25\n");

    for (const linker of ["bfd", "lld", "mold"]) {
      await project.link(...link, `-fuse-ld=${linker} -shared shared.o -o libshared.so`);
      await project.link(...link, `-fuse-ld=${linker} main.o scale.o`, libraries, "-o app");
      expect(await project.run("./app"), linker).toBe(expected);
    }
    expect(project.leftovers()).toEqual([]);
  });

  test("entries survive --gc-sections with each linker", async () => {
    const project = new Project(major, SOURCES);
    const { compile, link } = hostOpenMp();
    const objects = await project.compile(compile, ...Object.keys(SOURCES));
    for (const flags of ["bfd", "lld", "mold", "bfd -Wl,-z,start-stop-gc"]) {
      await project.link(...link, `-fuse-ld=${flags} -Wl,--gc-sections`, objects, "-o app");
      expect(await project.run("./app"), flags).toBe("1 43 15 95 25\n");
    }
  });

  test("a program with an image and no entries links and runs", async () => {
    const project = new Project(major, { "main.cpp": "int main() {}" });
    const { compile, link } = hostOpenMp();
    await project.compile(compile, "main.cpp");
    for (const linker of ["bfd", "lld", "mold"]) {
      await project.link(...link, `-fuse-ld=${linker} -Wl,--gc-sections main.o -o app`);
      expect(await project.run("./app")).toBe("");
    }
  });

  test("device code is found in host bitcode, `ld -r` output, and thin archives", async () => {
    const project = new Project(major, SOURCES);
    const { compile, link } = hostOpenMp("-O1");
    await project.compile([...compile, "-flto"], "main.cpp");
    await project.compile(compile, "scale.cpp", "shift.cpp");
    await project.compile([...compile, "-flto=thin"], "shared.cpp");
    await project.run("ld -r scale.o shift.o -o both.o");
    await project.run("mkdir lib");
    await project.run("llvm-ar rcT lib/libthin.a both.o shared.o");
    await project.link(...link, "-flto -fuse-ld=lld main.o lib/libthin.a -o app");
    expect(await project.run("./app")).toBe("1 43 15 95 25\n");
  });
});

test.each([
  ["bfd", "-fuse-ld=lld"],
  ["lld", "-fuse-ld=bfd"],
  ["lld", "--ld-path=/usr/bin/ld.bfd"],
])("with %s for the host, %s chooses the device's linker", async (hostLinker, choice) => {
  const project = new Project(22, {
    "main.cpp": `#include <cstdio>
      int main() {
        int v = 6;
        #pragma omp target map(tofrom : v)
        v *= 7;
        printf("%d", v);
      }`,
  });
  const { compile, link } = hostOpenMp("-O2 -foffload-lto");
  await project.compile(compile, "main.cpp");
  const { targets } = await project.link(
    ...link,
    `-fuse-ld=${hostLinker} -Wl,--device-compiler=${choice} main.o -o app`,
  );
  expect(targets).toMatchObject([{ mode: "partitioned" }]);
  expect(await project.run("./app")).toBe("42");
  await project.offlink("extract app -o image");
  expect(project.read("image").includes("Linker: ")).toBe(choice.endsWith("lld"));
});
