/** A small valid input of each format, for the fuzzers to start from and for the tests to damage. */

import { compressSync } from "lz4-napi";
import { encodeFrame, msgpack } from "../../client/framing.js";
import { hasCuda } from "../../scripts/toolchains.js";
import * as made from "../support/containers.js";
import { cuda, hip } from "../support/languages.js";
import type { Sandbox, Words } from "../support/sandbox.js";

type Seeds = Record<string, Buffer>;

/** Compiles the same source once for each set of flags. */
async function compiled(sandbox: Sandbox, source: string, flagsByName: Record<string, Words>): Promise<Seeds> {
  sandbox.write(made.KERNEL_SOURCES);
  const seeds: Seeds = {};
  for (const [name, flags] of Object.entries(flagsByName)) {
    await sandbox.run("clang", ...flags, `-c ${source} -o ${name}`);
    seeds[name] = sandbox.read(name);
  }
  return seeds;
}

const deviceOnly = (extra = ""): Words =>
  made.bundledHip("gfx90a", `--cuda-device-only --no-gpu-bundle-output ${extra}`);

async function images(sandbox: Sandbox): Promise<Seeds> {
  const seeds = await compiled(sandbox, "bump.hip", {
    "code-object": deviceOnly(),
    "device-bitcode": deviceOnly("-emit-llvm"),
    "object-bundle": made.bundledHip("gfx90a", "-fgpu-rdc"),
  });
  if (hasCuda()) {
    sandbox.write({ "k.ptx": made.ptx("sm_90a") });
    await sandbox.run("ptxas -arch sm_90a k.ptx -o cubin");
    seeds.cubin = sandbox.read("cubin");
  }
  return { ...seeds, ptx: Buffer.from(made.ptx("sm_80")), spirv: made.spirv("fill") };
}

async function containers(sandbox: Sandbox): Promise<Seeds> {
  const seeds = await compiled(sandbox, "bump.hip", {
    compressed: made.bundledHip("gfx90a,gfx1030", "--offload-compress"),
    coff: made.bundledHip("gfx90a", "--offload-compress --target=x86_64-w64-windows-gnu"),
    "offload-binary": hip("gfx90a").compile,
    "host-bitcode": hip("gfx90a", "-O2 -flto").compile,
  });
  await sandbox.run("ld.lld -shared -soname a.so -rpath $ORIGIN -z norelro compressed -o library");
  await sandbox.run("llvm-ar rc archive compressed");

  const text = Buffer.from(made.ptx("sm_80"));
  const bundle = made.bundle([
    ["host-x86_64-unknown-linux-gnu-", ""],
    [`${made.HIP}amdgcnspirv`, made.spirv("fill")],
  ]);
  const fatbin = made.fatbin(
    { kind: "ptx", sm: 80, flags: 0x2000, payload: compressSync(text).subarray(4), plainSize: text.length },
    { kind: "ptx", sm: 90, flags: 0x108000, payload: made.zstdFrame(text), plainSize: text.length },
    { kind: "ltoir", sm: 90 },
  );
  const binary = (image: Buffer): Buffer =>
    made.offloadBinaryV2({ triple: "nvptx64-nvidia-cuda", arch: "sm_80", kind: 1, image });
  return {
    ...seeds,
    library: sandbox.read("library"),
    archive: sandbox.read("archive"),
    fatbin,
    bundles: Buffer.concat([bundle, made.compressedBundle(1, bundle), made.compressedBundle(2, bundle)]),
    zstd: made.compressedBundle(1, bundle, made.zstdFrame(bundle)),
    text: Buffer.from(
      ["START", "END"].map((word) => `\n# __CLANG_OFFLOAD_BUNDLE____${word}__ ${made.HIP}gfx90a\ns_endpgm`).join(""),
    ),
    nested: binary(binary(text)),
    wheel: made.zip({ "a/k.fatbin": fatbin, "a/stored.hipfb": bundle }),
  };
}

const TEXT: Seeds = {
  wrapper: Buffer.from(
    `--host-triple=x86_64-linux-gnu --device-compiler=amdgcn-amd-amdhsa=-O2 --linker-path=/bin/ld -- -o "a b" 'a.o' --whole-archive -lm -Bstatic -L .`,
  ),
  bundler: Buffer.from(
    `-type=o --targets=host-x86_64-unknown-linux,${made.HIP}gfx90a:xnack+ -inputs=a,b -output c -compress=1 --bundle-align=8`,
  ),
  script: Buffer.from('/* c */ SEARCH_DIR("/lib") GROUP(a.so AS_NEEDED(-lb)) INPUT(c.o) EXTERN(d) ENTRY(e) f = g;'),
  url: Buffer.from("https://user:p%40ss@cache.example:8080/ac/?q=1"),
  size: Buffer.from("1.5GiB 4"),
  gpu: Buffer.from("gfx90a:xnack+ 4"),
  frame: encodeFrame({ type: "command", protocol: 1, argv: ["offlink", Buffer.from("status")], cwd: "/", env: [] }),
};

const IR_SOURCE = `struct Pair { int a; float b[2]; };
enum Colour { red, green };
__device__ Pair pair = {1, {2, 3}};
__constant__ int table[2] = {4, 5};
template <typename T> __device__ __attribute__((noinline)) T twice(T v) { static T calls; return v + v + calls++; }
__device__ int (*indirect)(int) = twice<int>;
__attribute__((used)) __device__ const char name[] = "a \\"name\\"";
__global__ void kernel(int *p) { __shared__ int tile; tile = indirect(table[*p]) + green; *p = tile + pair.a; }`;

function ir(sandbox: Sandbox): Promise<Seeds> {
  sandbox.write({ "ir.hip": IR_SOURCE });
  return compiled(sandbox, "ir.hip", {
    optimised: deviceOnly("-fgpu-rdc -S -emit-llvm"),
    debug: deviceOnly("-fgpu-rdc -S -emit-llvm -O0 -g"),
    nvidia: [...cuda("sm_80").compile, "--cuda-device-only -S -emit-llvm"],
    host: [...hip("gfx90a").compile, "--cuda-host-only -S -emit-llvm"],
  });
}

async function files(sandbox: Sandbox): Promise<Seeds> {
  return { ...(await images(sandbox)), ...(await containers(sandbox)) };
}

async function native(sandbox: Sandbox): Promise<Seeds> {
  const message = msgpack.pack({ type: "exec", argv: ["ld", Buffer.from("a.o")], status: 300, flag: true });
  return { ...(await files(sandbox)), message };
}

/** By the name of the fuzz target. */
export const SEEDS = { native, files, text: async (): Promise<Seeds> => TEXT, ir } as const;
