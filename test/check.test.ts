import * as fs from "node:fs";
import { gzipSync } from "node:zlib";
import { beforeAll, describe, expect, test } from "vitest";
import * as made from "./support/containers.js";
import { Inspecting } from "./support/inspecting.js";
import { lacksCuda, OFFLINK } from "./support/project.js";

const box = new Inspecting();

beforeAll(async () => {
  fs.mkdirSync(box.path("lib"));
  await box.linkUnevenLibrary("lib/libuneven.so");
  await box.linkUnevenLibrary("packed.so", "--offload-compress");
  box.write({ "jit.fatbin": made.fatbin({ kind: "ptx", sm: 80, ptxVersion: [8, 4] }) });
});

test("full cover is a yes", async () => {
  expect(await box.output("check lib/libuneven.so --gpu gfx90a")).toBe(
    "gfx90a:sramecc+:xnack-: yes\n  lib/libuneven.so: gfx90a\n",
  );
});

test.each(["lib/libuneven.so", "packed.so"])(
  "partial cover in %s is a no, with its kernels and the fix",
  async (file) => {
    expect(await box.offlink("check --gpu gfx1030", file)).toMatchObject({
      status: 1,
      stdout: `gfx1030: no
  ${file}: no image in 1 of 2 containers
    built only for gfx90a, gfx1100:
      bump
    fix: rebuild with --offload-arch=gfx1030\n`,
    });
  },
);

test("the fix, added to the other flags, makes it a yes", async () => {
  await box.compileHip("fill", "gfx90a:xnack+", "xnack.o");
  const { stdout } = await box.offlink("check xnack.o --gpu gfx90a --json");
  await box.compileHip("fill", "gfx90a:xnack+", "xnack.o", JSON.parse(stdout).gpus[0].files[0].gaps[0].fix);
  await box.output("check xnack.o --gpu gfx90a");
});

test("each GPU gets a verdict, and one no is a no", async () => {
  const { status, stdout } = await box.offlink("check packed.so --gpu gfx90a,gfx1100 --gpu SM_90 --json");
  expect(status).toBe(1);
  expect(JSON.parse(stdout)).toMatchObject({
    runs: false,
    gpus: [{ runs: true }, { files: [{ gaps: [{ kernels: ["fill"] }] }] }, { gpu: "sm_90", runs: false }],
  });
});

test("cover by JIT alone is a yes that says so", async () => {
  box.write({ spirv: made.bundle([["hip-spirv64-amd-amdhsa--amdgcnspirv", made.spirv("fill")]]) });
  expect(await box.output("check spirv --gpu gfx1201")).toContain("gfx1201: yes, by JIT compilation");
  expect(await box.output("check jit.fatbin --gpu sm_120")).toMatch(/yes, by JIT.*needs driver 550 or later/s);
});

test("a generic code object covers its family", async () => {
  await box.compileHip("fill", "gfx10-3-generic", "generic.o");
  await box.output("check generic.o --gpu gfx1031");
  expect((await box.offlink("check generic.o --gpu gfx1100")).status).toBe(1);
});

test("it says where the runtime takes a worse image than the best", async () => {
  box.write({ order: made.bundle(["gfx906", "gfx906:xnack-"].map((arch) => [made.HIP + arch, "code"])) });
  expect(await box.output("check order --gpu gfx906")).toContain(
    "the HIP runtime takes gfx906, which stands first, though gfx906:xnack- is better",
  );
});

test("code objects that are named for their archs are alternatives, in a folder or a wheel", async () => {
  const [own, other] = ["gfx90a", "gfx942"].map((arch) => made.bundle([[made.HIP + arch, "code"]]));
  const files = { "blas/gemm_gfx90a.co": own, "blas/gemm_gfx942.co": other, "blas/fp8_gfx942.co": other };
  box.write({ ...files, "blas.whl": made.zip(files), "uneven.whl": made.zip({ ...files, "blas/extra.co": other }) });
  await box.output("check blas blas.whl --gpu gfx90a,gfx942");
  for (const args of ["blas --gpu gfx1100", "uneven.whl --gpu gfx90a", `${Object.keys(files).join(" ")} --gpu gfx90a`])
    expect((await box.offlink("check", args)).status, args).toBe(1);
});

test.skipIf(lacksCuda)("the empty cubin of a file with no device code is no gap", async () => {
  box.write({ "host.cu": "int host() { return 1; }", "kernel.cu": "__global__ void fill() {}" });
  await box.run("nvcc -c -gencode arch=compute_80,code=sm_80 host.cu kernel.cu");
  await box.output("check host.o --gpu sm_90");
  const { stdout } = await box.offlink("check kernel.o --gpu sm_90");
  expect(stdout).toMatch(/_Z4fillv\n +fix: rebuild with -gencode arch=compute_90,code=sm_90/);
});

test("a file whose code cannot be seen is never a yes", async () => {
  await box.run("llvm-objcopy --strip-sections packed.so bare.so");
  box.write({ "packed.so.gz": gzipSync(box.read("packed.so")), "start.sh": "#!/bin/sh\nexec ./app", empty: "" });
  expect(await box.refusal("check --gpu sm_90 bare.so")).toContain("bare.so: has no section table");
  for (const file of ["packed.so.gz", "start.sh", "empty"])
    expect(await box.refusal("check --gpu sm_90", file)).toContain(`${file}: not a program`);
  box.write({ "texts/notes": ".version 1" });
  expect(await box.output("check --gpu sm_90 texts /bin/sh")).toBe("sm_90: yes, as there is no device code\n");
});

describe("a program's shared libraries", () => {
  const link = (output: string, flags: string): Promise<string> =>
    box.run("clang main.c -Wl,--no-as-needed,--allow-shlib-undefined -Llib", flags, "-o", output);
  beforeAll(async () => {
    box.write({ "main.c": '#include <stdio.h>\nint main() { fopen("ran", "w"); }' });
    await link("lib/libmiddle.so", "-shared -fPIC -luneven");
  });

  test("are followed through an RPATH, and the program does not run", async () => {
    await link("app", "-lmiddle -Wl,--disable-new-dtags,-rpath,$ORIGIN/lib");
    const { status, stdout } = await box.offlink("check app --gpu gfx1030");
    expect(status).toBe(1);
    expect(stdout).toContain(`${box.path("lib/libuneven.so")} (needed by ${box.path("lib/libmiddle.so")}): no image`);
    expect(box.exists("ran")).toBe(false);
  });

  test("are missing exactly where the loader misses them, which is never a yes", async () => {
    await link("app", "-lmiddle -Wl,--enable-new-dtags,-rpath,$ORIGIN/lib");
    expect((await box.try({}, "./app")).stderr).toContain("libuneven.so: cannot open");
    const { status, stdout, stderr } = await box.offlink("check app --gpu gfx90a");
    expect({ status, stdout }).toEqual({ status: 2, stdout: "gfx90a:sramecc+:xnack-: cannot tell\n" });
    expect(stderr).toContain("cannot find libuneven.so");
    await box.runWith({ env: { LD_LIBRARY_PATH: "lib" } }, [OFFLINK], "check app --gpu gfx90a");
  });
});

describe.skipIf(fs.existsSync("/dev/kfd"))("with no --gpu", () => {
  test("it says that it found none", async () => {
    expect(await box.refusal("check packed.so")).toContain("found no GPU on this machine");
  });

  test.each([
    ["550.54.15", 0, "sm_90: yes, by JIT compilation"],
    ["535.104.05", 1, "needs driver 550 or later, and this is 535"],
  ])("it asks nvidia-smi, here a stand-in with driver %s", async (driver, status, text) => {
    box.write({ "tools/nvidia-smi": `#!/bin/sh\necho "9.0, ${driver}"\necho "9.0, ${driver}"` });
    fs.chmodSync(box.path("tools/nvidia-smi"), 0o755);
    const result = await box.try({ env: { PATH: box.path("tools") } }, [OFFLINK], "check jit.fatbin");
    expect(result).toMatchObject({ status, stdout: expect.stringContaining(text) });
  });
});
