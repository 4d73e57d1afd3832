import * as fs from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { provideLlvm } from "../scripts/toolchains.js";
import * as made from "./support/containers.js";
import { Inspecting } from "./support/inspecting.js";
import { cuda, hip, hostOpenMp } from "./support/languages.js";
import { lacksCuda } from "./support/project.js";
import { resourcesOf } from "./support/resources.js";

const box = new Inspecting();
const { HIP } = made;
const UNEVEN = ["gfx1030", "gfx90a", "gfx1100", "gfx90a"];

beforeAll(async () => {
  await box.linkUnevenLibrary("plain.so");
  await box.linkUnevenLibrary("packed.so", "--offload-compress");
});

describe("a linked HIP library", () => {
  test("has a short table, with a count for each arch", async () => {
    expect((await box.output("images plain.so")).replace(/ +[\d.]+ kB$/gm, "")).toBe(
      [
        "plain.so: 4 images in 2 containers (bundle)",
        "  arch     kind  format  images     size",
        "  gfx90a   hip   elf          2",
        "  gfx1030  hip   elf          1",
        "  gfx1100  hip   elf          1\n",
      ].join("\n"),
    );
  });

  test("has the images that llvm-objdump writes out, at the offsets given", async () => {
    box.write({ "peer/l.so": box.read("plain.so") });
    await box.run("llvm-objdump --offloading peer/l.so");
    const images = await box.images("plain.so");
    expect(images.map(({ arch }) => arch)).toEqual(UNEVEN);
    for (const { containerIndex, arch, offset, size } of images) {
      const expected = box.read(`peer/l.so.${containerIndex}.hipv4-amdgcn-amd-amdhsa--${arch}`);
      expect(box.read("plain.so").subarray(offset ?? 0, (offset ?? 0) + size)).toEqual(expected);
    }
  });

  test("gets nothing written beside it", async () => {
    box.write({ "alone/l.so": box.read("packed.so") });
    await box.output("images alone/l.so --kernels");
    expect(fs.readdirSync(box.path("alone"))).toEqual(["l.so"]);
  });

  test("gives no file offset for a compressed image", async () => {
    const expected = (await box.images("plain.so")).map(({ arch }) => ({ arch, format: "elf" }));
    expect(await box.images("packed.so")).toMatchObject(
      expected.map((image) => ({ ...image, compressed: true, offset: null })),
    );
  });

  test.each(["gfx1030", "GFX1030", "amdgcn-amd-amdhsa--gfx1030"])("--arch %s keeps that arch alone", async (arch) => {
    expect(await box.archs("plain.so --arch", arch)).toEqual(["gfx1030"]);
  });

  test("--kernels gives the figures that llvm-readelf shows", async () => {
    const { bytes } = await box.offlink("extract packed.so --arch gfx1030 -o -");
    const { registers, scalarRegisters } = (await resourcesOf(box, bytes)).get("fill") ?? {};
    const [image] = await box.images("packed.so --arch gfx1030 --kernels");
    expect(image?.kernels).toEqual([{ name: "fill", registers, scalarRegisters, sharedMemory: 256, stack: 0 }]);
    expect(await box.output("images packed.so --arch gfx1030 --kernels")).toMatch(/ 256 +0 {2}fill\n/);
  });

  test("is read again once it has changed", async () => {
    box.write({ "changing.so": box.read("plain.so") });
    expect(await box.archs("changing.so")).toEqual(UNEVEN);
    fs.writeFileSync(box.path("changing.so"), box.read("plain.so.bump.o"));
    expect(await box.archs("changing.so")).toEqual(["gfx1100", "gfx90a"]);
  });
});

describe("what clang writes", () => {
  const newDriver = "-fgpu-rdc --offload-new-driver";
  const windows = "--target=x86_64-w64-windows-gnu";
  test.each([
    ["an object bundle", "-fgpu-rdc", "object-bundle", "bitcode"],
    ["a bare bundle", "--cuda-device-only", "bundle", "elf"],
    ["a text bundle", "--cuda-device-only --gpu-bundle-output -S", "text-bundle", "text"],
    ["a bare code object", "--cuda-device-only --no-gpu-bundle-output", "none", "elf"],
    ["bare bitcode", "--cuda-device-only --no-gpu-bundle-output -emit-llvm", "none", "bitcode"],
    ["an OffloadBinary", newDriver, "offload-binary", "bitcode"],
    ["host bitcode with an OffloadBinary", `${newDriver} -flto`, "offload-binary", "bitcode"],
    ["host bitcode with a bundle", "-flto", "bundle", "elf"],
    ["COFF with a bundle", windows, "bundle", "elf"],
    ["COFF with an OffloadBinary", `${newDriver} ${windows}`, "offload-binary", "bitcode"],
  ])("%s", async (_, flags, container, format) => {
    await box.compileHip("fill", "gfx90a:xnack+", "one.out", flags);
    const kernels = format === "text" ? null : [{ name: "fill" }];
    expect(await box.images("one.out --kernels")).toMatchObject([
      { container, format, kernels, arch: "gfx90a:xnack+", triple: "amdgcn-amd-amdhsa", member: null },
    ]);
  });

  test.each([19, 22] as const)("LLVM %i's number for HIP is read as HIP, and --arch filters it", async (major) => {
    await box.run([`${provideLlvm(major)}/bin/clang`], ...hip("gfx90a,gfx1030").compile, "-c fill.hip -o new.o");
    expect(await box.images("new.o --arch gfx90a")).toMatchObject([{ offloadKind: "hip", arch: "gfx90a" }]);
  });

  test.each(["-fgpu-rdc", newDriver])("`ld -r` of %s objects keeps a container for each", async (flags) => {
    await box.compileHip("fill", "gfx90a,gfx1030", "first.o", flags);
    await box.compileHip("bump", "gfx90a,gfx1030", "second.o", flags);
    await box.run("ld -r first.o second.o -o joined.o");
    expect(await box.images("joined.o --arch gfx90a --kernels")).toMatchObject([
      { containerIndex: 0, kernels: [{ name: "fill" }] },
      { containerIndex: 1, kernels: [{ name: "bump" }] },
    ]);
  });

  test("a linked and stripped OpenMP library", async () => {
    await box.run("clang", ...hostOpenMp().compile, "-shared -s scale.c -o scale.so");
    expect(await box.images("scale.so --kernels")).toMatchObject([
      { offloadKind: "openmp", format: "elf", kernels: [{ name: expect.stringMatching(/_scale_l2$/) }] },
    ]);
  });

  test("LLVM's device runtime has the archs that llvm-objdump lists", async () => {
    const runtime = `${provideLlvm(19)}/lib/libomptarget.devicertl.a`;
    const expected = (await box.run(["llvm-objdump", "--offloading", runtime])).match(/(?<=^arch +)\S+/gm);
    expect(await box.archs([runtime])).toEqual(expected);
  });
});

describe("containers that no tool at hand writes", () => {
  const plain = made.bundle([[`${HIP}gfx90a`, "CCOB __CLANG_OFFLOAD_BUNDLE__ CCOB\0"]]);

  test("compressed bundles of each version and method stand end to end, whatever their bytes hold", async () => {
    const versions = [1, 2, 3] as const;
    const bundles = versions.flatMap((version) => [
      made.compressedBundle(version, plain),
      made.compressedBundle(version, plain, made.zstdFrame(plain)),
    ]);
    box.write({
      joined: Buffer.concat([...bundles, plain]),
      padded: Buffer.concat(bundles.map((b) => made.padded(b, 4096))),
    });
    expect(await box.archs("joined")).toEqual(Array(7).fill("gfx90a"));
    expect(await box.archs("padded")).toEqual(Array(6).fill("gfx90a"));
  });

  test("a listing decompresses a bundle's header and no more", async () => {
    const header = made.bundle([[`${HIP}gfx90a`, ""]]);
    header.writeBigUInt64LE(1n << 20n, 40);
    const frame = made.zstdFrame(header, 8);
    frame.fill(0xff, frame.length - 7);
    box.write({ "bad-tail": made.compressedBundle(3, header, frame, header.length + (1 << 20)) });
    expect(await box.images("bad-tail")).toMatchObject([{ size: 1 << 20 }]);
    expect(await box.refusal("extract bad-tail -o -")).toContain("corrupt zstd data");
  });

  test("an OffloadBinary of version 2, with metadata and another inside it", async () => {
    const spirv = { triple: "spirv64-intel", arch: "", kind: 8, image: made.spirv("fill") };
    const ptx = { triple: "nvptx64-nvidia-cuda", arch: "sm_80", kind: 2, image: Buffer.from(made.ptx("sm_80")) };
    box.write({
      v2: made.offloadBinaryV2(
        ptx,
        { ...ptx, flags: 1, image: Buffer.alloc(0) },
        { ...spirv, image: made.offloadBinaryV2(spirv) },
      ),
    });
    const images = await box.images("v2 --kernels");
    expect(images.map(({ offloadKind, format, kernels }) => [offloadKind, format, kernels?.[0]?.name]).sort()).toEqual([
      ["cuda", "ptx", "fill"],
      ["sycl", "spirv", "fill"],
    ]);
  });

  test.each([
    ["hip-amdgcn-amd-amdhsa-gfx906", "gfx906"],
    ["hip-amdgcn-amd-amdhsa-unknown-gfx10-3-generic", "gfx10-3-generic"],
    ["hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-:sramecc+", "gfx90a:sramecc+:xnack-"],
  ])("the entry %s", async (id, arch) => {
    box.write({ spelling: made.bundle([[id, "x"]]) });
    expect(await box.images("spelling")).toMatchObject([{ triple: "amdgcn-amd-amdhsa", arch }]);
  });
});

describe.skipIf(lacksCuda)("NVIDIA's formats", () => {
  const ARCHS = ["sm_80", "sm_90a", "sm_100f"];
  beforeAll(async () => {
    for (const arch of ARCHS) await box.assemble(arch);
  });

  test("bare cubins and PTX keep their suffixes, and have ptxas's figures", async () => {
    for (const arch of ARCHS) {
      const { stderr } = await box.runWith({}, `ptxas -v -arch ${arch} ${arch}.ptx -o /dev/null`);
      const registers = Number(/Used (\d+) registers/.exec(stderr)?.[1]);
      expect(await box.images(`${arch}.cubin ${arch}.ptx --kernels`)).toMatchObject([
        { arch, format: "cubin", kernels: [{ name: "fill", registers }] },
        { arch, format: "ptx", kernels: [{ name: "fill", registers: null }] },
      ]);
    }
  });

  test.each(["--compress=false", "--compress-all", "--compress-all --compress-mode speed"])(
    "a fatbin made with %s gives back what went in",
    async (flags) => {
      const inputs = ARCHS.map((arch) => `--image3=kind=elf,sm=${arch.slice(3)},file=${arch}.cubin`);
      await box.run("fatbinary -64 --create k.fatbin", flags, inputs, "--image3=kind=ptx,sm=80,file=sm_80.ptx");
      const compressed = flags.includes("all");
      expect(await box.images("k.fatbin")).toMatchObject([...ARCHS, "sm_80"].map((arch) => ({ arch, compressed })));
      for (const arch of ARCHS) {
        const { bytes } = await box.offlink(`extract k.fatbin --arch ${arch} --format cubin -o -`);
        expect(bytes).toEqual(box.read(`${arch}.cubin`));
      }
      const names = (await box.output("extract k.fatbin --format cubin --out-dir cubins")).trim().split("\n");
      expect(names.map((name) => box.read(name))).toEqual(ARCHS.map((arch) => box.read(`${arch}.cubin`)));
      await box.output("extract k.fatbin --format ptx -o again.ptx");
      expect(box.read("again.ptx").includes(0)).toBe(false);
      await box.run("ptxas -arch sm_80 again.ptx -o /dev/null");
    },
  );

  test("a device-linked object shows both of its fatbin sections, and LTO IR", async () => {
    box.write({ "k.cu": 'extern "C" __global__ void fill(int *p) { *p = 1; }' });
    await box.run("nvcc -dc -gencode arch=compute_80,code=[sm_80,lto_80] k.cu -o dc.o");
    await box.run("nvcc -dlink -arch=sm_80 dc.o -o dlink.o");
    await box.run("ld -r dc.o dlink.o -o both.o");
    const found = (await box.images("both.o")).map(({ section, format }) => `${section} ${format}`);
    expect(found.sort()).toEqual([".nv_fatbin cubin", "__nv_relfatbin cubin", "__nv_relfatbin ltoir"]);
  });

  test("clang's new driver for CUDA", async () => {
    await box.run("clang", ...cuda("sm_80").compile, "-c fill.hip -o cuda.o");
    expect(await box.images("cuda.o --kernels")).toMatchObject([
      { offloadKind: "cuda", arch: "sm_80", format: "cubin", kernels: [{ name: "fill", sharedMemory: 256 }] },
    ]);
  });
});

describe("archives, folders and wheels", () => {
  test.each(["rc", "rcT"])("an archive made with `ar %s` names its members", async (mode) => {
    await box.run(`llvm-ar ${mode} ${mode}.a plain.so.fill.o packed.so.bump.o fill.hip`);
    expect(await box.images(`${mode}.a --arch gfx90a`)).toMatchObject([
      { member: "plain.so.fill.o" },
      { member: "packed.so.bump.o" },
    ]);
  });

  test("a folder is searched in depth, and a library with its links counts once", async () => {
    box.write({ "tree/lib/l.so.1": box.read("plain.so"), "tree/notes.txt": "none", "tree/empty": "" });
    fs.symlinkSync("l.so.1", box.path("tree/lib/l.so"));
    fs.symlinkSync("..", box.path("tree/lib/loop"));
    await box.run("mkfifo tree/pipe");
    expect((await box.images("tree/")).map(({ file }) => file)).toEqual(Array(4).fill("tree/lib/l.so.1"));
  });

  test("in a folder or a wheel, headers and scripts are passed over, and any other name is read", async () => {
    const files = Object.fromEntries(
      ["a.h", "a.py", "a", "a.bin"].map((name) => [`named/${name}`, box.read("plain.so")]),
    );
    box.write({ ...files, "named.whl": made.zip(files) });
    const found = await box.images("named named.whl named/a.h --arch gfx90a");
    expect([...new Set(found.map(({ file, member }) => (member ? `wheel ${member}` : file)))]).toEqual([
      "named/a",
      "named/a.bin",
      "wheel named/a",
      "wheel named/a.bin",
      "named/a.h",
    ]);
  });

  test("a wheel's members are read, deflated or stored", async () => {
    await box.run("llvm-ar rc inner.a plain.so.fill.o");
    const members = { "p/__init__.py": "", "p/l.so": box.read("packed.so"), "p/stored.a": box.read("inner.a") };
    box.write({ "p.whl": made.zip(members) });
    expect(await box.images("p.whl --arch gfx1030 --kernels")).toMatchObject([
      { file: "p.whl", member: "p/l.so", kernels: [{ name: "fill" }] },
      { file: "p.whl", member: "p/stored.a(plain.so.fill.o)", kernels: [{ name: "fill" }] },
    ]);
  });

  test("a file with no device code is no error", async () => {
    expect(await box.output("images /bin/sh")).toBe("/bin/sh: no device code\n");
    expect(await box.images("/bin/sh fill.hip")).toEqual([]);
  });
});
