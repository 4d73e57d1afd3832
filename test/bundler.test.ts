import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { digestOf } from "../daemon/system/bytes.js";
import { provideLlvm } from "../scripts/toolchains.js";
import { bundle, bundledHip, HIP } from "./support/containers.js";
import { Inspecting } from "./support/inspecting.js";
import { HOST_TRIPLE } from "./support/languages.js";
import { OFFLINK } from "./support/sandbox.js";

const box = new Inspecting();
const HOST = `host-${HOST_TRIPLE}`;
const TARGETS = `--targets=${HOST},${HIP}gfx90a:xnack+,openmp-nvptx64-nvidia-cuda--sm_80`;
const INPUTS = "--input=host.txt --input=amd.txt --input=nvidia.txt";
const OUTPUTS = "--output=OUT.0 --output=OUT.1 --output=OUT.2";

/** Runs both bundlers, with `OUT` as each one's name for its outputs, and expects the same bytes in them. */
async function expectSameAsStock(args: string, major: 19 | 22 = 22): Promise<Buffer[]> {
  await box.run([`${provideLlvm(major)}/bin/clang-offload-bundler`], args.replaceAll("OUT", "stock"));
  await box.output("bundler", args.replaceAll("OUT", "ours"));
  const outputsOf = (name: string): Buffer[] =>
    (args.match(/OUT[.\w]*/g) ?? []).map((output) => box.read(output.replace("OUT", name)));
  expect(outputsOf("ours").map(digestOf), args).toEqual(outputsOf("stock").map(digestOf));
  return outputsOf("ours");
}

beforeAll(async () => {
  box.write({ "host.txt": "host\n", "amd.txt": "amd, with no last line break", "nvidia.txt": "nvidia\n".repeat(99) });
  await box.run("clang -g -ffunction-sections -c scale.c -o host.o");
  await box.compileHip("fill", "gfx90a,gfx1030", "fill.o", "-fgpu-rdc");
  await box.compileHip("bump", "gfx90a:xnack+,gfx1100", "bump-with-a-long-name.o", "-fgpu-rdc");
  await box.run("llvm-ar rc lib.a fill.o host.o bump-with-a-long-name.o");
});

describe("the same bytes as the stock bundler's", () => {
  test.each(["i", "ii", "cui", "hipi", "d", "s", "ll", "bc", "gch", "ast", "o", "bc --bundle-align=4096"])(
    "--type=%s, there and back",
    async (type) => {
      await expectSameAsStock(`--type=${type} ${TARGETS} ${INPUTS} --output=OUT`);
      const entries = await expectSameAsStock(`--unbundle --type=${type} ${TARGETS} --input=ours ${OUTPUTS}`);
      expect(entries).toEqual(["host.txt", "amd.txt", "nvidia.txt"].map((name) => box.read(name)));
    },
  );

  test("an object bundle, there and back", async () => {
    await expectSameAsStock(`-type=o ${TARGETS} -inputs=host.o,amd.txt,nvidia.txt -outputs=OUT`);
    await expectSameAsStock(`-unbundle -type=o ${TARGETS} -input=ours ${OUTPUTS}`);
  });

  test("device archives", async () => {
    const targets = `--targets=${HIP}gfx90a:xnack+,${HIP}gfx1100,${HIP}gfx906`;
    await expectSameAsStock(`--unbundle --type=a ${targets} --input=lib.a --allow-missing-bundles ${OUTPUTS}`);
    expect(await box.archs("ours.0")).toEqual(["gfx90a", "gfx90a:xnack+"]);
    expect(await box.refusal(`bundler --unbundle --type=a ${targets} --input=lib.a ${OUTPUTS}`)).toContain("gfx906");
  });

  test("--hip-openmp-compatible", async () => {
    const args = "--unbundle --type=a --targets=openmp-amdgcn-amd-amdhsa--gfx1030 --input=lib.a --output=OUT";
    expect(await box.refusal("bundler", args)).toContain("no compatible code object");
    await expectSameAsStock(`${args} --hip-openmp-compatible`);
  });

  test.each(["fill.o", "host.o", "host.txt"])("--allow-missing-bundles on %s", async (input) => {
    await expectSameAsStock(`--unbundle --type=o ${TARGETS} --input=${input} --allow-missing-bundles ${OUTPUTS}`);
  });

  test("a triple of three fields is stored as LLVM 19 stores it, where 22 loses the processor", async () => {
    const targets = "--targets=host-x86_64-unknown-linux,hip-amdgcn-amd-amdhsa-gfx906";
    await expectSameAsStock(`--type=bc ${targets} --input=host.txt --input=amd.txt --output=OUT`, 19);
    for (const id of ["hipv4-amdgcn-amd-amdhsa-gfx906", `${HIP}gfx906`, "hip-amdgcn-amd-amdhsa-unknown-gfx906"]) {
      const entry = await box.output(`bundler --unbundle --type=bc --targets=${id} --input=ours --output=-`);
      expect(entry).toBe(box.read("amd.txt").toString());
    }
  });
});

describe("compressed bundles", () => {
  const expectRoundTrip = async (writer: string[], reader: string[], type: string, version: string): Promise<void> => {
    const env = { COMPRESSED_BUNDLE_FORMAT_VERSION: version };
    await box.runWith({ env }, writer, `--type=${type} --compress ${TARGETS} ${INPUTS} --output=packed`);
    expect(box.read("packed").toString("latin1", 0, 5)).toBe(`CCOB${String.fromCharCode(Number(version))}`);
    await box.run(reader, `--unbundle --type=${type} ${TARGETS} --input=packed ${OUTPUTS}`);
    expect(box.read("OUT.2")).toEqual(box.read("nvidia.txt"));
  };

  test("are the stock bundler's bytes, also where the archs' likeness lies far apart", async () => {
    const image = createHash("shake128", { outputLength: 3 << 20 }).digest();
    box.write({ large: image });
    const args = `--type=bc --compress --targets=${HIP}gfx90a,${HIP}gfx942 --input=large --input=large --output=OUT`;
    const [packed] = await expectSameAsStock(args);
    expect(packed?.length).toBeLessThan(1.01 * image.length);
  });

  test.each([
    [19, "2", "bc"],
    [22, "3", "bc"],
    [22, "3", "ll"],
  ] as const)("go both ways with LLVM %i, in version %s, for --type=%s", async (major, version, type) => {
    const stock = [`${provideLlvm(major)}/bin/clang-offload-bundler`];
    await expectRoundTrip([OFFLINK, "bundler"], stock, type, version);
    await expectRoundTrip(stock, [OFFLINK, "bundler"], type, version);
  });
});

describe("--list", () => {
  const listed = async (args: string): Promise<string[] | null> =>
    (await box.output("bundler --list", args)).match(/gfx\S+/g);

  test.each(["", "--offload-compress"])("gives every bundle in file order, wherever it stands %s", async (flags) => {
    await box.linkUnevenLibrary("l.so", flags);
    await box.run("llvm-objcopy --dump-section .hip_fatbin=section l.so /dev/null");
    for (const input of ["l.so", "section"])
      expect(await listed(`--type=o --input=${input}`)).toEqual(["gfx1030", "gfx90a", "gfx1100", "gfx90a"]);
    expect(await listed("--type=o --input=l.so.fill.o")).toEqual(["gfx1030", "gfx90a"]);
    const unbundle = `bundler --unbundle --type=o --input=l.so --output=entry --targets=${HIP}`;
    expect(await box.refusal(`${unbundle}gfx90a`)).toContain("several bundles hold");
    await box.output(`${unbundle}gfx1100`);
    expect(await box.archs("entry")).toEqual(["gfx1100"]);
  });

  test("gives an archive's entries", async () => {
    expect(await listed("--type=a --input=lib.a")).toEqual(["gfx1030", "gfx90a", "gfx1100", "gfx90a:xnack+"]);
  });
});

describe("which entry serves a target", () => {
  const unbundle = (arch: string): string =>
    `bundler --unbundle --type=bc --input=mixed --output=- --targets=${HIP}${arch}`;

  test("an exact one, in either order", async () => {
    const archs = ["gfx906", "gfx906:xnack+", "gfx906:sramecc-:xnack+"];
    for (const order of [archs, archs.toReversed()]) {
      box.write({ mixed: bundle(order.map((arch) => [HIP + arch, arch])) });
      for (const arch of archs) expect(await box.output(unbundle(arch))).toBe(arch);
      expect(await box.output(unbundle("gfx906:xnack-"))).toBe("gfx906");
    }
  });

  test("never a more specific or a generic one", async () => {
    box.write({ mixed: bundle(["gfx90a:xnack+", "gfx9-generic"].map((arch) => [HIP + arch, arch])) });
    for (const arch of ["gfx90a", "gfx900"])
      expect(await box.refusal(unbundle(arch))).toContain(`it holds ${HIP}gfx90a:xnack+, ${HIP}gfx9-generic`);
  });
});

describe("a job that cannot be done writes nothing", () => {
  test.each([
    [`${HIP}gfx906`, `${HIP}gfx906:xnack-`],
    [`${HIP}gfx90a:sramecc+`, `${HIP}gfx90a:xnack+`],
    [`${HIP}gfx906`, `${HIP}gfx906`],
    [`${HIP}gfx906`, "hip-amdgcn-amd-amdhsa-gfx906"],
    [`${HIP}gfx906`, "hipv4-amdgcn-amd-amdhsa--gfx906:xnack-"],
  ])("%s with %s", async (first, second) => {
    const message = await box.refusal(`bundler --type=bc --targets=${HOST},${first},${second} ${INPUTS} --output=no`);
    expect(message).toContain(`${first} and ${second} cannot be in one bundle`);
    expect(box.exists("no")).toBe(false);
  });

  test.each([
    [`--type=exe ${TARGETS} ${INPUTS} --output=no`, "--type=exe is unknown"],
    [`--type=bc ${TARGETS} --input=amd.txt --output=no`, "an --input for each of the 3 targets"],
    [`--type=bc --targets=${HIP}gfx906 --input=absent --output=no`, "absent: no such file"],
    [`--type=bc --targets=gfx906 --input=amd.txt --output=no`, "invalid target gfx906"],
    [`--type=bc ${TARGETS} ${INPUTS} --output=no --bundle-align=0`, "--bundle-align=0"],
    [`--type=bc ${TARGETS} ${INPUTS} --output=no --frobnicate`, "--frobnicate"],
    [`--unbundle --type=o --targets=${HIP}gfx90a,${HIP}gfx906 --input=fill.o --outputs=no,no.2`, "Can't find bundles"],
  ])("%s", async (args, message) => {
    expect(await box.refusal("bundler", args)).toContain(message);
    expect(box.exists("no")).toBe(false);
  });
});

test("a COFF object gives up its device code, and refuses to give its host", async () => {
  await box.compileHip("fill", "gfx90a", "coff.obj", "-fgpu-rdc --target=x86_64-w64-windows-gnu");
  const unbundle = "bundler --unbundle --type=o --input=coff.obj --output=entry --targets";
  await box.output(unbundle, `${HIP}gfx90a`);
  expect(await box.archs("entry")).toEqual(["gfx90a"]);
  expect(await box.refusal(unbundle, "host-x86_64-w64-windows-gnu")).toContain(
    "only a 64-bit little-endian ELF object",
  );
});

test("it reads standard input and a response file with CRLF", async () => {
  box.write({ args: `--type=ll\r\n--targets=${HIP}gfx90a\r\n"--input=-"\r\n--output=-\r\n` });
  const { stdout } = await box.runWith({ input: "code" }, [OFFLINK], "bundler @args");
  const unbundled = await box.runWith({ input: stdout }, [OFFLINK], "bundler --unbundle @args");
  expect(unbundled.stdout).toBe("code");
});

test("under the stock tool's name, it serves clang for a whole rdc build", async () => {
  fs.mkdirSync(box.path("tools"));
  fs.symlinkSync(OFFLINK, box.path("tools/clang-offload-bundler"));
  const build = async (flags: string, output: string): Promise<string> => {
    await box.run("clang", flags, ...bundledHip("gfx90a,gfx1030", "-fgpu-rdc -cuid=1"), "-c bump.hip -o bump.o");
    await box.run("llvm-ar rc libfill.a fill.o");
    const link = "-v --hip-link -no-hip-rt -nogpulib -fgpu-rdc --no-offload-new-driver --offload-arch=gfx90a,gfx1030";
    return (await box.runWith({}, "clang++", flags, link, "-shared bump.o -L. -lfill -o", output)).stderr;
  };
  expect(await build("-B tools", "ours.so")).toContain("tools/clang-offload-bundler");
  await build("", "stock.so");
  expect(await box.images("ours.so --arch gfx90a --kernels")).toMatchObject([{ kernels: { length: 2 } }]);
  const imageOf = async (file: string): Promise<Buffer> =>
    (await box.offlink("extract --arch gfx90a -o -", file)).bytes;
  expect(await imageOf("ours.so")).toEqual(await imageOf("stock.so"));
});
