/** What no linker would notice if partitions got it wrong. */

import { describe, expect, test } from "vitest";
import { saveImage, sectionsOf, symbolsOf } from "./support/images.js";
import { AMD, GpuProgram, KERNEL_LANGUAGES, kernel, NVIDIA, OPENMP, targetRegion } from "./support/partitioned.js";

const SHARED_STATE = {
  "state.h": `
    extern __device__ unsigned total;
    extern __constant__ unsigned setting;
    __device__ unsigned add(unsigned);
    inline __device__ unsigned ticket() { static unsigned next_ticket = 5; return next_ticket++; }
    template <int N> struct Tally { static __device__ unsigned member_sum; };
    template <int N> __device__ unsigned Tally<N>::member_sum = N;
    #define USE_ALL v += add(v) + total++ + ticket() + Tally<3>::member_sum++ + setting`,
  "a.cpp": `#include "state.h"
    static __device__ unsigned file_counter;
    __device__ unsigned total;
    __constant__ unsigned setting = 0x12345678;
    __device__ unsigned add(unsigned v) { static unsigned call_count; return v + call_count++; }
    ${kernel("k_a1", "USE_ALL + file_counter++")} ${kernel("k_a2", "USE_ALL + file_counter++")}`,
  "b.cpp": `#include "state.h"\n${kernel("k_b1", "USE_ALL")} ${kernel("k_b2", "USE_ALL")}`,
};

const VARIABLES = ["total", "next_ticket", "member_sum", "file_counter", "call_count", "setting"];

function disassemble(program: GpuProgram, image: Buffer): Promise<string> {
  return program.run("llvm-objdump -d", saveImage(program, image));
}

async function environmentsOf(program: GpuProgram, image: Buffer): Promise<string[]> {
  const listing = await program.run("llvm-readelf --symbols --wide", saveImage(program, image));
  const sections = sectionsOf(image);
  const found = [...listing.matchAll(/: ([0-9a-f]{16}) .* (\d+) (\S+_kernel_environment)$/gm)].map(
    ([, value, index, name]) => {
      const { contents, address } = sections[Number(index)];
      const start = Number.parseInt(value, 16) - address;
      return `${name} ${contents.toString("hex", start, start + 3)}`;
    },
  );
  expect(found.length).toBeGreaterThan(0);
  return found.sort();
}

describe.each(KERNEL_LANGUAGES)("$name", (vendor) => {
  test.each(["-O0", "-O1 -g", "-O3"])("each mutable variable exists once: %s", async (flags) => {
    const program = await GpuProgram.of(vendor, SHARED_STATE, flags);
    const { target, copiesOf, worse, image, stockImage } = await program.linkAndCompare();
    expect(target.partitionCount).toBeGreaterThan(flags.includes("-g") ? 1 : 2);
    for (const name of VARIABLES) expect(copiesOf(name), name).toBe(1);
    expect(worse).toEqual([]);
    expect(image.length / stockImage.length).toBeLessThan(1.5);
    const hasLines = (bytes: Buffer) => sectionsOf(bytes).some(({ name }) => name === ".debug_line");
    expect(hasLines(image)).toBe(hasLines(stockImage));
  });

  test("a literal whose address several partitions have exists once", async () => {
    const program = await GpuProgram.of(vendor, {
      "literals.cpp": `static __device__ const char *const text = "first\\0literal";
        __device__ const char *cursor = text, *kept;
        inline __device__ const char *motto() { return "second\\0literal"; }
        ${kernel("k_moves", "v += cursor++ - text")} ${kernel("k_keeps", "kept = motto()")} ${kernel("k_compares", "v += kept == motto()")}`,
    });
    const { image, worse } = await program.linkAndCompare();
    expect(worse).toEqual([]);
    const copiesOf = (literal: string) => image.toString("latin1").split(literal).length - 1;
    expect(["first\0literal", "second\0literal"].map(copiesOf)).toEqual([1, 1]);
  });

  test("a constant that other files declare in global memory exists once", async () => {
    const declaration = "extern __device__ const unsigned table[4];";
    const program = await GpuProgram.of(vendor, {
      "table.cpp": `${declaration} __device__ const unsigned table[4] = {2, 3, 5, 7}; ${kernel("k_own", "v += table[v % 4]")}`,
      "users.cpp": `${declaration} __device__ const unsigned *cursor = table + 1; ${kernel("k_other", "v += table[v % 4] + *cursor")}`,
    });
    const { copiesOf, worse } = await program.linkAndCompare();
    expect(worse).toEqual([]);
    expect(copiesOf("table")).toBe(1);
  });

  test("inputs that were compiled for ThinLTO are partitioned too", async () => {
    const program = await GpuProgram.of(vendor, SHARED_STATE, "-O2 -foffload-lto=thin");
    expect(await program.recompiledKernels()).toEqual(["k_a1", "k_a2", "k_b1", "k_b2"]);
    const names = (await symbolsOf(program, await program.imageOf("app"))).map(({ name }) => name);
    for (const name of VARIABLES)
      expect(
        names.filter((symbol) => symbol.includes(name)),
        name,
      ).toHaveLength(1);
  });

  test("a source that is compiled twice has its static variable twice", async () => {
    const source = `static __device__ unsigned counter;\n${kernel("FIRST", "v += counter++")}${kernel("SECOND", "v += counter++")}`;
    const program = await GpuProgram.of(vendor, {});
    program.write({ "twice.cpp": source });
    for (const n of [1, 2]) {
      const flags = `-include prelude.h -DFIRST=k_first${n} -DSECOND=k_second${n} -c twice.cpp -o twice${n}.o`;
      await program.run("clang", ...program.language.compile, flags);
      program.inputs.push(`twice${n}.o`);
    }
    const { copiesOf, target } = await program.linkAndCompare();
    expect(target.partitionCount).toBeGreaterThan(2);
    expect(copiesOf("counter")).toBe(2);
  });

  test("each kernel gets the shared memory that it reaches, and no other", async () => {
    const program = await GpuProgram.of(vendor, {
      "tile.cpp": `__device__ __attribute__((noinline)) unsigned stage(unsigned v) {
        __shared__ volatile unsigned tile[256]; tile[THREAD_INDEX] = v; return tile[v % 256]; }`,
      "users.cpp": `__device__ unsigned stage(unsigned);
        ${kernel("k_one", "v = stage(v)")} ${kernel("k_none")}
        ${kernel("k_both", "__shared__ volatile unsigned own[64]; own[THREAD_INDEX] = v; v = stage(own[v % 64])")}`,
    });
    const { resources, stockResources, worse } = await program.linkAndCompare();
    expect(worse).toEqual([]);
    for (const [name, { sharedMemory }] of stockResources) expect(resources.get(name)?.sharedMemory).toBe(sharedMemory);
    expect(["k_none", "k_one", "k_both"].map((name) => resources.get(name)?.sharedMemory)).toEqual([0, 1024, 1280]);
  });

  test("a kernel that calls a pointer which another kernel stored gets all that the callee needs", async () => {
    const program = await GpuProgram.of(vendor, {
      "callee.cpp": `
        __device__ unsigned (*stored)(unsigned);
        static __device__ unsigned hungry(unsigned v) {
          __shared__ volatile unsigned tile[256];
          volatile unsigned stack[100];
          unsigned many[96];
          _Pragma("unroll") for (int i = 0; i < 96; i++) many[i] = tile[i];
          stack[v % 100] = tile[THREAD_INDEX] = v;
          _Pragma("unroll") for (int i = 0; i < 96; i++) v = v * many[95 - i] + stack[i];
          return v;
        }
        ${kernel("k_store", "stored = hungry")} ${kernel("k_plain")}`,
      "caller.cpp": `extern __device__ unsigned (*stored)(unsigned);\n${kernel("k_call", "v = stored(v)")}`,
    });
    const { target, resources, stockResources } = await program.linkAndCompare();
    expect(target.sharedKernels.toSorted()).toEqual(["k_call", "k_store"]);
    expect(resources.get("k_call")).toEqual(stockResources.get("k_call"));
    expect(resources.get("k_call")?.sharedMemory).toBe(1024);
    expect(resources.get("k_call")?.registers).toBeGreaterThan(40);
    expect(resources.get("k_plain")?.sharedMemory).toBe(0);
  });

  test("a virtual call is compiled with the vtables, but a pointer that is optimised away is no reason to share", async () => {
    const shape = `struct Shape { __device__ virtual unsigned area(unsigned v); };
      inline __device__ void *operator new(unsigned long, void *place) { return place; }\n`;
    const program = await GpuProgram.of(vendor, {
      "make.cpp": `${shape} __device__ unsigned Shape::area(unsigned v) { return v * v; }
        __device__ unsigned apply(unsigned (*f)(unsigned), unsigned v) { return f(v); }
        ${kernel("k_make", "new (p + 2) Shape")}`,
      "use.cpp": `${shape} __device__ unsigned apply(unsigned (*)(unsigned), unsigned);
        static __device__ unsigned twice(unsigned v) { return 2 * v; }
        ${kernel("k_use", "v = ((Shape *)(p + 2))->area(v)")} ${kernel("k_direct", "v = apply(twice, v)")}`,
    });
    const { target, resources, stockResources, copiesOf } = await program.linkAndCompare();
    expect(target.sharedKernels.toSorted()).toEqual(["k_use"]);
    expect(copiesOf("_ZTV5Shape")).toBe(1);
    expect(resources.get("k_use")).toEqual(stockResources.get("k_use"));
  });

  test("launch bounds, aliases, `used` variables and recursion survive", async () => {
    const program = await GpuProgram.of(vendor, {
      "a.cpp": `
        static __device__ __attribute__((used)) unsigned kept_for_debugger = 7;
        extern "C" __device__ unsigned descend(unsigned v) { return v ? descend(v - 1) * 3 + descend(v / 2) : 1; }
        ${vendor.isNvidia || vendor.major === 19 ? "#define other_name descend" : 'extern "C" __device__ unsigned other_name(unsigned) __attribute__((alias("descend")));'}
        ${kernel("k_bounded", "v = other_name(v)", vendor.isNvidia ? "__attribute__((launch_bounds(77)))" : "__attribute__((amdgpu_flat_work_group_size(1, 77)))")}
        ${kernel("k_other", "v = descend(v)")}`,
    });
    const { copiesOf, worse } = await program.linkAndCompare("-Wl,--save-temps");
    expect(worse).toEqual([]);
    expect(copiesOf("kept_for_debugger")).toBe(1);
    const text = vendor.isNvidia
      ? await program.run(["sh", "-c", "cat app.*.ptx"])
      : await program.run("llvm-readelf --notes", saveImage(program, await program.imageOf("app")));
    expect(text.match(/(\.maxntid|max_flat_workgroup_size:) 77\b/g)).toHaveLength(1);
  });

  test("a duplicate or an undefined symbol is an error that names it", async () => {
    const program = await GpuProgram.of(vendor, {
      "a.cpp": `__device__ unsigned twin() { return 1; }\n${kernel("k_a", "v += twin()")}`,
      "b.cpp": `__device__ unsigned twin() { return 2; }\n${kernel("k_b", "v += twin()")}`,
      "c.cpp": `__device__ unsigned absent();\n${kernel("k_c", "v += absent()")}`,
    });
    // NVIDIA's whole-program link takes the first of two definitions without a word.
    const faults = vendor.isNvidia ? { absent: "c.o" } : { absent: "c.o", twin: "b.o" };
    for (const [symbol, object] of Object.entries(faults)) {
      program.inputs = ["a.o", object];
      const { status, stderr } = await program.tryLink({}, ...program.linkArguments("app"));
      expect([status, program.exists("app")]).toEqual([1, false]);
      expect(stderr).toContain(symbol);
    }
  });
});

describe.each(AMD)("$name", (vendor) => {
  test("a constant that the host may write is never folded, and a true one is", async () => {
    const program = await GpuProgram.of(vendor, {
      "data.cpp": `__constant__ unsigned setting = 0x12345678;
        __device__ unsigned fixed(int i) { static const unsigned table[] = {1, 0x23456789}; return table[i]; }`,
      "use.cpp": `extern __constant__ unsigned setting; __device__ unsigned fixed(int);
        ${kernel("k_use", "v = v * setting ^ fixed(1)")}`,
    });
    const code = await disassemble(program, (await program.linkAndCompare()).image);
    expect([code.includes("0x12345678"), code.includes("0x23456789")]).toEqual([false, true]);
  });

  test("a strong definition beats a weak one, and the first weak one beats the next", async () => {
    const define = (name: string, value: string, weak = "__attribute__((weak))") =>
      `__device__ ${weak} unsigned ${name}() { return ${value}; }\n`;
    const program = await GpuProgram.of(vendor, {
      "a.cpp": define("f", "0x11111111") + define("g", "0x22222222") + kernel("k_a", "v = v * f() ^ g()"),
      "b.cpp": define("f", "0x33333333", "") + define("g", "0x44444444") + kernel("k_b", "v = v * f() ^ g()"),
    });
    const code = await disassemble(program, (await program.linkAndCompare()).image);
    expect([...new Set(code.match(/0x(\d)\1{7}/g))].sort()).toEqual(["0x22222222", "0x33333333"]);
  });

  test("dynamic shared memory has the strictest alignment that any file declares", async () => {
    const program = await GpuProgram.of(vendor, {
      "a.cpp": `extern __shared__ __attribute__((aligned(64))) char dynamic[];
        __device__ unsigned word(unsigned v) { return ((volatile unsigned *)dynamic)[v]; }`,
      "b.cpp": `extern __shared__ char dynamic[]; __device__ unsigned word(unsigned);
        ${kernel("k_use", "__shared__ volatile char odd[3]; odd[v] = 1; dynamic[v] = 2; v = word(v)")}`,
    });
    const { resources, stockResources } = await program.linkAndCompare();
    expect([resources, stockResources].map((all) => all.get("k_use")?.sharedMemory)).toEqual([64, 64]);
  });

  test("a variable that is named like a part of an OpenMP kernel is an ordinary one", async () => {
    const program = await GpuProgram.of(vendor, {
      "a.cpp": `static __device__ unsigned staged(unsigned v) { __shared__ volatile unsigned tile[256]; return tile[v]; }
        __device__ unsigned (*k_plain_exec_mode)(unsigned) = staged;
        ${kernel("k_plain")} ${kernel("k_call", "v = k_plain_exec_mode(v)")}`,
    });
    expect((await program.linkAndCompare()).resources.get("k_call")?.sharedMemory).toBe(1024);
  });

  test("an exported function that uses shared memory earns no warning", async () => {
    const head = '__device__ __attribute__((visibility("default"))) unsigned stage(unsigned v)';
    const program = await GpuProgram.of(vendor, {
      "tile.cpp": `${head} { __shared__ volatile unsigned tile[64]; BALLAST return tile[v]; }`,
      "use.cpp": `${head};\n${kernel("k_use", "BALLAST v = stage(v)")}`,
    });
    const { stderr, targets } = await program.link(...program.linkArguments("app"));
    expect(targets[0].recompiled.map(({ roots }) => roots)).toContainEqual(["_Z5stagej"]);
    expect(stderr).not.toContain("local memory");
    expect((await program.linkAndCompare()).resources.get("k_use")?.sharedMemory).toBe(256);
  });

  test("a managed variable exists once, with its pointer", async () => {
    const use = "extern __managed__ unsigned pooled;\n";
    const program = await GpuProgram.of(vendor, {
      "a.cpp": `__managed__ unsigned pooled = 3;\n${kernel("k_a", "v += pooled++")}`,
      "b.cpp": use + kernel("k_b", "v += pooled++"),
    });
    const { symbols } = await program.linkAndCompare();
    expect(symbols.flatMap(({ name }) => (name.includes("pooled") ? name : [])).sort()).toEqual([
      "pooled",
      "pooled.managed",
    ]);
  });
});

describe.each(NVIDIA)("$name", (vendor) => {
  test("a 40 KB constant table is in the 64 KB bank once", async () => {
    const values = Array.from({ length: 10_000 }, (_, index) => index);
    const program = await GpuProgram.of(vendor, {
      "a.cpp": `static __constant__ const unsigned table[] = {${values}};
        ${kernel("k_a", "v = table[v]")} ${kernel("k_b", "v = table[v + 1]")} ${kernel("k_c", "v = table[v + 2]")}`,
    });
    const { target, image } = await program.linkAndCompare();
    expect(target.partitionCount).toBeGreaterThan(2);
    expect(sectionsOf(image).find(({ name }) => name === ".nv.constant3")?.size).toBe(40_000);
  });

  test("a library may leave it to the back end to say which GPU it is for", async () => {
    const program = await GpuProgram.of(vendor, {
      "a.cpp": `__device__ unsigned arch();\n${kernel("k_a", "v += arch()")} ${kernel("k_b", "v *= arch()")}`,
    });
    program.write({ "library.cpp": '__device__ unsigned arch() { return __nvvm_reflect("__CUDA_ARCH"); }' });
    await program.compile([...program.language.compile, "-Xclang -disable-llvm-passes"], "library.cpp");
    program.inputs.push("library.o");
    expect((await program.linkAndCompare()).target.partitionCount).toBeGreaterThan(1);
  });

  test("a kernel that calls a cubin by way of a constant table shares its memory with the cubin's callees", async () => {
    const program = await GpuProgram.of(vendor, {
      "tile.cpp": `__device__ unsigned from_cubin(unsigned);
        __device__ __attribute__((noinline)) unsigned swap(unsigned v) {
          __shared__ volatile unsigned tile[256]; unsigned old = tile[v % 256]; tile[THREAD_INDEX] = v; return old; }
        __device__ unsigned pick(int i, unsigned v) {
          static unsigned (*const table[])(unsigned) = {from_cubin, swap}; return table[i](v); }`,
      "use.cpp": `__device__ unsigned swap(unsigned), pick(int, unsigned);\n${kernel("k_calls", "v = pick(0, swap(v))")}`,
    });
    program.write({
      "cubin.cpp": "__device__ unsigned swap(unsigned); __device__ unsigned from_cubin(unsigned v) { return swap(v); }",
    });
    await program.compile([...program.language.compile, "-fno-offload-lto"], "cubin.cpp");
    program.inputs.push("cubin.o");
    expect((await program.linkAndCompare()).resources.get("k_calls")?.sharedMemory).toBe(1024);
  });

  test("the program's own names and assembly are not taken for the back end's", async () => {
    const assembly = 'asm volatile("{\\n.shared .b8 a_tile[16];\\nst.volatile.shared.u8 [a_tile], %0;\\n}" :: "r"(v))';
    const program = await GpuProgram.of(vendor, {
      "a.cpp": `__device__ unsigned total, (*stored)(unsigned); __device__ void (*bare)();
        ${kernel("prototype_7", "bare(); v = stored(v)")} ${kernel("k_assembly", `v += total; ${assembly}`)}`,
    });
    const { resources } = await program.linkAndCompare("-Wl,--save-temps");
    expect([...resources.keys()].sort()).toEqual(["k_assembly", "prototype_7"]);
    const ptx = await program.run(["sh", "-c", "cat app.*partition*.ptx"]);
    expect(ptx.match(/prototype_\d+(?= :|;)/g)?.join(" ")).toBe("prototype_0 prototype_0 prototype_1 prototype_1");
  });

  test("printf's formats survive", async () => {
    const program = await GpuProgram.of(vendor, {
      "a.cpp": `extern "C" __device__ int printf(const char *, ...);
        ${kernel("k_a", 'printf("first %u", v)')} ${kernel("k_b", 'printf("second %u", v)')}`,
    });
    const { image } = await program.linkAndCompare();
    expect(["first %u", "second %u", "vprintf"].filter((text) => image.includes(text))).toHaveLength(3);
  });

  test("bitcode and cubins call each other, and share variables", async () => {
    const program = await GpuProgram.of(vendor, {
      "bitcode.cpp": `__device__ unsigned from_cubin(unsigned); __device__ unsigned shared_count;
        __device__ unsigned from_bitcode(unsigned v) { return v + shared_count++; }
        ${kernel("k_calls", "v = from_cubin(v)")} ${kernel("k_free", "v += shared_count++")}`,
    });
    program.write({
      "cubin.cpp": `__device__ unsigned from_bitcode(unsigned); extern __device__ unsigned shared_count;
        __device__ unsigned from_cubin(unsigned v) { return v * shared_count; } ${kernel("k_cubin", "v = from_bitcode(v)")}`,
    });
    await program.compile([...program.language.compile, "-fno-offload-lto -include prelude.h"], "cubin.cpp");
    program.inputs.push("cubin.o");
    const { target, copiesOf, resources } = await program.linkAndCompare();
    expect([...resources.keys()].sort()).toEqual(["k_calls", "k_cubin", "k_free"]);
    expect([copiesOf("shared_count"), target.sharedKernels]).toEqual([1, ["k_calls"]]);
  });
});

describe.each(OPENMP)("$name", (vendor) => {
  const declared = (text: string) => `#pragma omp declare target\n${text}\n#pragma omp end declare target\n`;

  test.each(["", "-O2", "-O2 -g"])(
    "the runtime's state exists once, and kernels keep their modes: %s",
    async (flags) => {
      const program = await GpuProgram.of(
        vendor,
        {
          "a.cpp":
            declared("unsigned total = 1;") +
            targetRegion("spmd", "v += total++") +
            targetRegion("serial", "", "target"),
          "b.cpp": `${declared("extern unsigned total;")}${targetRegion("other", "v += total")}
          void generic(unsigned *p) {
          #pragma omp target teams is_device_ptr(p)
          { unsigned v = p[0]++; BULK
            #pragma omp parallel for reduction(+ : v)
            for (int i = 0; i < 99; i++) v += p[i];
            p[1] = v; } }`,
          "c.cpp": `void guarded(unsigned *p) {
          #pragma omp target is_device_ptr(p)
          { p[0]++; BALLAST
            #pragma omp parallel
            p[2] = 1; } }
          void widened(unsigned *p) {
          #pragma omp target is_device_ptr(p)
          { p[0]++;
            #pragma omp parallel for
            for (int i = 1; i < 99; i++) { p[i] = 1; BALLAST } } }`,
        },
        flags,
      );
      const { symbols, worse, image, stockImage } = await program.linkAndCompare();
      for (const name of ["total", "__omp_rtl_device_environment", "__omp_rtl_device_memory_pool"])
        expect(
          symbols.filter((symbol) => symbol.name === name),
          name,
        ).toHaveLength(1);
      expect(worse).toEqual([]);
      expect(image.length / stockImage.length).toBeLessThan(1.5);
      // A kernel's environment starts with its mode and whether it needs the generic state machine.
      expect(await environmentsOf(program, image)).toEqual(await environmentsOf(program, stockImage));
    },
  );

  test("constructors and destructors are where the start-up kernel looks", async () => {
    const file = (name: string) =>
      declared(
        `struct Of_${name} { volatile unsigned v; Of_${name}() { v = 1; } ~Of_${name}() { v = 0; } }; Of_${name} object_${name};`,
      ) + targetRegion(name, `v += object_${name}.v`);
    const program = await GpuProgram.of(vendor, { "z.cpp": file("z"), "a.cpp": file("a") });
    const { image, stockImage, symbols } = await program.linkAndCompare();
    const arrays = (bytes: Buffer) =>
      sectionsOf(bytes).flatMap(({ name, size, type }) =>
        /_array|[cd]tors/.test(name) ? `${name} ${type} ${size}` : [],
      );
    expect(arrays(image).sort()).toEqual(arrays(stockImage).sort());
    // NVIDIA's linker has no such sections, so the runtime finds the entries by name and calls them in that order.
    const files = symbols.flatMap(({ name }) => /^__init_array_object__GLOBAL__sub_I_(\w)/.exec(name)?.[1] ?? []);
    if (vendor.isNvidia) expect(files).toEqual(["z", "a"]);
    else expect(arrays(image)).toContain(".init_array 14 16");
  });
});
