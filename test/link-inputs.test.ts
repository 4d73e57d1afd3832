/** Device code is taken from exactly the files that the host linker reads. */

import { describe, expect, test } from "vitest";
import { splitWords } from "../daemon/inputs/response-files.js";
import { MAJORS } from "../scripts/toolchains.js";
import { GFX90A, kernelSource, linkedKernels, SCALE_SOURCES } from "./support/kernels.js";
import { hostOpenMp } from "./support/languages.js";
import { cloneObject, TEMPLATE_NAME } from "./support/many-objects.js";
import { OFFLINK, Project } from "./support/project.js";

const LINKERS = ["bfd", "lld", "mold"];

/** `first.o` needs `second.o`, which `libk.a` holds beside the unused `spare.o`. */
async function withArchive(files = {}): Promise<Project> {
  const project = new Project(22, {
    "first.hip": kernelSource("first", "second"),
    "second.hip": kernelSource("second"),
    "spare.hip": kernelSource("spare"),
    "stub.c": "void host_second(void) {}",
    ...files,
  });
  await project.compile(GFX90A.compile, "first.hip", "second.hip", "spare.hip");
  await project.run("llvm-ar rc libk.a second.o spare.o");
  return project;
}

describe.each(MAJORS)("a program of LLVM %i runs", (major) => {
  const { compile, link } = hostOpenMp();

  test("with an archive named twice, whose unused member has an undefined device symbol", async () => {
    const project = new Project(major, {
      ...SCALE_SOURCES,
      "spare.c": `
        #pragma omp declare target
        int optional(int);
        #pragma omp end declare target
        int spare(int v) {
          #pragma omp target map(tofrom : v)
          v = optional(v);
          return v;
        }`,
    });
    await project.compile(compile, "app.c", "scale.c", "spare.c");
    await project.run("llvm-ar rc libs.a scale.o spare.o");
    await project.link(...link, "app.o libs.a libs.a -L. -ls -o app");
    expect(await project.run("./app")).toBe("15\n");
  });

  test("when -Bstatic picks the archive beside a shared library, or only an archive has device code", async () => {
    const project = new Project(major, SCALE_SOURCES);
    await project.compile(compile, "scale.c");
    await project.compile([], "app.c");
    await project.run("llvm-ar rc libs.a scale.o");
    await project.link(...link, "-shared scale.o -o libs.so");
    await project.link(...link, "app.o -L. -Wl,-Bstatic -ls -Wl,-Bdynamic -o app");
    expect(await project.run("./app")).toBe("15\n");
  });
});

test("each way of naming an archive finds it, and a shared library hides it only where the linker says so", async () => {
  const project = await withArchive({
    "input.ld": "/* a comment, with INPUT(spare.o) */ INPUT(-l:libk.a)",
    "lib/libscripted.so": 'OUTPUT_FORMAT(elf64-x86-64)\r\nGROUP ( "inner.a" AS_NEEDED ( -lm ) )\r\n',
    "search.ld": "SEARCH_DIR(lib) INPUT(-l:inner.a)",
    "nested.rsp": "@'inner file.rsp'",
    "inner file.rsp": '-L.\r\n"-l:libk.a"\r\n',
  });
  await project.run("clang -shared -fPIC stub.c -o libk.so");
  await project.run("cp libk.a lib/inner.a");
  const lines = {
    "-L. -lk": false,
    "-L. -Wl,-Bstatic -lk -Wl,-Bdynamic": true,
    "-L. -Wl,-dn -lk -Wl,-dy": true,
    "-L. -Wl,--push-state,-Bstatic,--library=k,--pop-state": true,
    "-L. -Wl,--push-state,-Bstatic,--whole-archive,--pop-state -lk": false,
    "-Wl,--push-state,--whole-archive,--pop-state libk.a": true,
    "-Wl,--library-path=.,--library,:libk.a": true,
    "-L. input.ld": true,
    "-Llib -lscripted": true,
    "search.ld": true,
    "-Wl,@nested.rsp": true,
    "-fuse-ld=lld -Wl,--start-lib second.o spare.o -Wl,--end-lib": true,
    "-Wl,-soname,spare.o -Wl,-rpath-link,spare.o libk.a": true,
  };
  for (const [line, isArchive] of Object.entries(lines)) {
    expect(await linkedKernels(project, "first.o", line), line).toEqual(isArchive ? ["first", "second"] : ["first"]);
  }
  expect(await linkedKernels(project, "first.o -Wl,--whole-archive libk.a -Wl,--no-whole-archive")).toHaveLength(3);
  expect(await linkedKernels(project, "first.o -Wl,-u,host_spare libk.a")).toHaveLength(3);
});

test("the sysroot, GNU ld's built-in folders and -static count", async () => {
  const project = await withArchive({ "root/lib/libscript.a": "GROUP(/usr/local/lib/libk.a)" });
  await project.run("mkdir -p root/usr/local/lib");
  await project.run("mv libk.a root/usr/local/lib");
  await project.run("clang -shared -fPIC stub.c -o root/usr/local/lib/libk.so");
  const ld = (await project.run("clang -print-prog-name=ld.bfd")).trim();
  const start = [OFFLINK, "link", `--linker-path=${ld}`, `--sysroot=${project.path("root")}`, "--dry-run", "first.o"];
  await project.run("ln -s root alias");
  for (const line of [
    "-static -lk",
    "-nostdlib -L=/usr/local/lib -Bstatic -lk",
    "-L=/lib -lscript",
    "-Lalias/lib -lscript",
  ]) {
    expect((await project.runWith({}, start, line)).stderr, line).toContain("libk.a(second.o)");
  }
  expect((await project.runWith({}, start, "-lk")).stderr).not.toContain("second.o");
});

test("a linker script is read as the linker reads it", async () => {
  const project = await withArchive();
  await project.run("cp libk.a a,b.a");
  await project.run("clang -shared -fPIC stub.c -o libstub.so");
  const placing = (pattern: string) => `SECTIONS { .extra : { ${pattern} } } INSERT AFTER .text;\n`;
  const scripts = [
    ["first.o s.ld", "# INPUT(spare.o)\nINPUT(libk.a)"],
    ["first.o s.ld", '# a " and a /* in a comment\nINPUT("libk.a")'],
    ["first.o s.ld", "x = 1/* INPUT(spare.o) */; INPUT(a,b.a , -lm)"],
    ["first.o -T s.ld", `${placing("KEEP(*/crt/*.o(.extra))")} INPUT(libk.a)`],
    ["first.o -T s.ld", placing("second.o(.text) first.o(.text) *(EXCLUDE_FILE(spare.o) .extra)")],
    ["s.ld first.o libk.a", "INPUT(AS_NEEDED(libstub.so))"],
  ];
  for (const [line, script] of scripts) {
    project.write({ "s.ld": script });
    expect(await linkedKernels(project, "-fuse-ld=bfd", line), script).toEqual(["first", "second"]);
    const symbols = await project.run("nm -D --defined-only out.so");
    expect(symbols.match(/(?<=host_)\w+/g), script).toEqual(["first", "second"]);
  }
});

test("a word of any length is read, and a script past the limit goes to the stock wrapper", async () => {
  expect(splitWords(`a ${"\\x'y'".repeat(4e6)} b`).map(({ length }) => length)).toEqual([1, 8e6, 1]);
  const project = await withArchive({
    "long.ld": `${"x".repeat(16e6)} INPUT(libk.a)`,
    "huge.ld": "x = 1;\n".repeat(3e6),
  });
  const { stderr } = await project.offlink("link --linker-path=ld --dry-run first.o long.ld");
  expect(stderr).toContain("libk.a(second.o)");
  await project.offlink("link --linker-path=/bin/true first.o huge.ld -o out");
  expect(await project.explain("out")).toMatchObject({
    outcome: "stock-wrapper",
    reason: expect.stringMatching(/huge\.ld is a linker script of more than 16 MiB/),
  });
});

test("a library for another machine is passed over", async () => {
  const project = await withArchive({ "script/libk.so": "OUTPUT_FORMAT(elf32-i386) GROUP(libk.so.1)" });
  await project.run("mkdir shared static");
  await project.run("clang --target=i386-linux-gnu -fPIC -c stub.c");
  await project.run("ld.lld -shared stub.o -o shared/libk.so");
  await project.run("llvm-ar rc static/libk.a stub.o");
  for (const linker of ["bfd", "mold"]) {
    const kernels = await linkedKernels(project, `-fuse-ld=${linker} first.o -Lscript -Lshared -Lstatic -L. -lk`);
    expect(kernels, linker).toEqual(["first", "second"]);
  }
});

test("a shared library that cannot satisfy a reference does not hide the archive", async () => {
  const project = await withArchive({
    "hidden.c": '__attribute__((visibility("hidden"))) void host_spare(void); void call(void) { host_spare(); }',
    "both.c": "void host_second(void) {} void host_spare(void) {}",
  });
  await project.compile(["-fPIC"], "hidden.c");
  await project.run("clang -shared -fPIC both.c -o libboth.so");
  const asNeeded = "-fuse-ld=bfd -Wl,--as-needed libboth.so first.o libk.a";
  expect(await linkedKernels(project, asNeeded)).toEqual(["first", "second"]);
  for (const linker of ["bfd", "lld"]) {
    const kernels = await linkedKernels(project, `-fuse-ld=${linker} first.o hidden.o libboth.so libk.a`);
    expect(kernels, linker).toEqual(["first", "spare"]);
  }
});

test("every member counts where an object hides its references, as those of gcc -flto do", async () => {
  const project = await withArchive({ "lto.c": "void host_spare(void); void call(void) { host_spare(); }" });
  await project.run("gcc -flto -fPIC -c lto.c");
  const plugin = (await project.run("gcc -print-file-name=liblto_plugin.so")).trim();
  const args = [OFFLINK, "link", "--linker-path=ld", "--dry-run", `-plugin=${plugin}`];
  expect((await project.runWith({}, args, "first.o lto.o libk.a")).stderr).toContain("libk.a(spare.o)");
});

test("a member that only device code needs is linked, and so is what it needs", async () => {
  const project = new Project(22, {
    "top.hip": 'extern "C" { __device__ int middle(); __global__ void top(int *p) { *p = middle(); } }',
    "middle.hip": 'extern "C" { __device__ int leaf(); __device__ int middle() { return leaf(); } }',
    "leaf.hip": 'extern "C" { __device__ int leaf() { return 1; } __global__ void beside_leaf() {} }',
    "spare.hip": kernelSource("spare"),
  });
  await project.compile(GFX90A.compile, "top.hip", "middle.hip", "leaf.hip", "spare.hip");
  await project.run("llvm-ar rc libk.a leaf.o spare.o middle.o");
  await project.run("cp libk.a libcopy.a");
  expect(await linkedKernels(project, "libk.a libcopy.a top.o")).toEqual(["beside_leaf", "top"]);
});

test("a script named ld is asked which linker it is", async () => {
  const project = await withArchive({ "bin/ld": '#!/bin/sh\nexec ld.lld "$@"\n' });
  await project.run("chmod +x bin/ld");
  const kernels = await linkedKernels(
    project,
    [`--ld-path=${project.path("bin/ld")}`],
    "-Wl,--gc-sections libk.a first.o",
  );
  expect(kernels).toEqual(["first", "second"]);
  expect(await project.run("llvm-readelf -S out.so")).toMatch(/llvm_offload_entries +PROGBITS +\w+ \w+ 000070/);
});

test("a library that is not found is named, and the host linker has the last word", async () => {
  const project = await withArchive();
  const { status, stderr } = await project.tryLink({}, ...GFX90A.link, "-shared first.o -lnowhere");
  expect(status).toBe(1);
  expect(stderr).toContain("offlink: warning: cannot find -lnowhere, so any device code in it is not linked");
  expect(stderr).toMatch(/ld: cannot find -lnowhere/);
  project.write({ "s.ld": "INPUT(nowhere.a)" });
  expect((await project.tryLink({}, ...GFX90A.link, "-shared first.o s.ld")).stderr).toContain(
    "warning: cannot find nowhere.a,",
  );
});

test("scripts and response files that include themselves are refused by name", async () => {
  const project = await withArchive({ "loop.ld": "INPUT(loop.ld)", "loop.rsp": "@loop.rsp" });
  for (const [arg, message] of [
    ["loop.ld", /loop\.ld: linker scripts are nested more than/],
    ["@loop.rsp", /loop\.rsp: response files are nested more than/],
  ] as const) {
    expect((await project.offlink("link --linker-path=ld first.o", arg)).stderr).toMatch(message);
  }
});

test.each(LINKERS)("a line of 3 MB reaches ld.%s in a response file", async (linker) => {
  const name = "a \"quoted\" 'näme'\\.o";
  const padding = Array.from({ length: 3000 }, (_, n) => `-L/${"x/".repeat(500)}${n}`);
  const project = await withArchive({ "long.rsp": padding.join("\n"), "main.c": "int main() {}" });
  await project.run(["cp", "second.o", name]);
  expect(await linkedKernels(project, `-fuse-ld=${linker} first.o -Wl,@long.rsp`, [name])).toEqual(["first", "second"]);
  expect(project.leftovers()).toEqual([]);
});

test("a program of 5,000 objects runs each one's kernel", async () => {
  const project = new Project(22, {
    "unit.c": `extern int total;
      __attribute__((constructor)) void ${TEMPLATE_NAME}(void) {
        #pragma omp target map(tofrom : total)
        total++;
      }`,
    "main.c": `int total, printf(const char *, ...); int main(void) { printf("%d\\n", total); }`,
  });
  const { compile, link } = hostOpenMp("-O1");
  await project.compile(compile, "unit.c", "main.c");
  const objects = cloneObject(project, "unit.o", 5000);
  await project.link(...link, "-fuse-ld=lld main.o", objects, "-o app");
  expect(await project.run("./app")).toBe("5000\n");
});
