/** A small valid input of each format, for the fuzzers to start from and for the tests to damage. */

import { readdirSync } from "node:fs";
import { compressSync } from "lz4-napi";
import { encodeFrame, msgpack } from "../../client/framing.js";
import { hasCuda } from "../../scripts/toolchains.js";
import * as made from "../support/containers.js";
import { hip } from "../support/languages.js";
import type { Sandbox } from "../support/sandbox.js";

export async function fileSeeds(sandbox: Sandbox): Promise<Record<string, Buffer>> {
  sandbox.write({ ...made.KERNEL_SOURCES, "k.ptx": made.ptx("sm_90a"), "seeds/k.ptx": made.ptx("sm_80") });
  const compile = (name: string, ...flags: (string | readonly string[])[]): Promise<string> =>
    sandbox.run("clang", ...flags, `-c bump.hip -o seeds/${name}`);
  await Promise.all([
    compile("object-bundle", ...made.bundledHip("gfx90a", "-fgpu-rdc")),
    compile("compressed", ...made.bundledHip("gfx90a,gfx1030", "--offload-compress")),
    compile("coff", ...made.bundledHip("gfx90a", "--offload-compress --target=x86_64-w64-windows-gnu")),
    compile("code-object", ...made.bundledHip("gfx90a", "--cuda-device-only --no-gpu-bundle-output")),
    compile("device-bitcode", ...made.bundledHip("gfx90a", "--cuda-device-only --no-gpu-bundle-output -emit-llvm")),
    compile("offload-binary", ...hip("gfx90a").compile),
    compile("host-bitcode", ...hip("gfx90a", "-O2 -flto").compile),
    hasCuda() && sandbox.run("ptxas -arch sm_90a k.ptx -o seeds/cubin"),
  ]);
  await sandbox.run("ld.lld -shared -soname a.so -rpath $ORIGIN -z norelro seeds/compressed -o seeds/library");
  await sandbox.run("llvm-ar rc seeds/archive seeds/compressed");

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
  const compiled = readdirSync(sandbox.path("seeds")).map((name) => [name, sandbox.read(`seeds/${name}`)]);
  return {
    ...Object.fromEntries(compiled),
    fatbin,
    bundles: Buffer.concat([bundle, made.compressedBundle(1, bundle), made.compressedBundle(2, bundle)]),
    zstd: made.compressedBundle(1, bundle, made.zstdFrame(bundle)),
    text: Buffer.from(
      ["START", "END"].map((word) => `\n# __CLANG_OFFLOAD_BUNDLE____${word}__ ${made.HIP}gfx90a\ns_endpgm`).join(""),
    ),
    nested: binary(binary(text)),
    spirv: made.spirv("fill"),
    wheel: made.zip({ "a/k.fatbin": fatbin, "a/stored.hipfb": bundle }),
    message: msgpack.pack({ type: "exec", argv: ["ld", Buffer.from("a.o")], status: 300, flag: true }),
  };
}

export const TEXT_SEEDS: Readonly<Record<string, Buffer>> = {
  wrapper: Buffer.from(
    `--host-triple=x86_64-linux-gnu --device-compiler=amdgcn-amd-amdhsa=-O2 --linker-path=/bin/ld -- -o "a b" 'a.o' --whole-archive -lm -Bstatic -L .`,
  ),
  bundler: Buffer.from(
    `-type=o --targets=host-x86_64-unknown-linux,${made.HIP}gfx90a:xnack+ -inputs=a,b -output c -compress=1 --bundle-align=8`,
  ),
  script: Buffer.from('/* c */ SEARCH_DIR("/lib") GROUP(a.so AS_NEEDED(-lb)) INPUT(c.o) EXTERN(d) ENTRY(e) f = g;'),
  gpu: Buffer.from("gfx90a:xnack+ 4"),
  frame: encodeFrame({ type: "command", protocol: 1, argv: ["offlink", Buffer.from("status")], cwd: "/", env: [] }),
};
