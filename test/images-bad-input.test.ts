import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { describe, expect, test } from "vitest";
import { fuzz } from "../dist/test/fuzz/files.js";
import { mutate } from "./fuzz/mutate.js";
import { SEEDS } from "./fuzz/seeds.js";
import * as made from "./support/containers.js";
import { Inspecting } from "./support/inspecting.js";
import { seededRandom } from "./support/random.js";

const box = new Inspecting();
const { HIP, pack } = made;
const good = made.bundle([[`${HIP}gfx90a`, "code"]]);
const binary = (image: Buffer): Buffer => made.offloadBinaryV2({ triple: "t", arch: "a", kind: 1, image });

function archive(members: Record<string, Buffer>): Buffer {
  const pieces = Object.entries(members).flatMap(([name, bytes]) => [
    Buffer.from(`${`${name}/`.padEnd(48)}${String(bytes.length).padEnd(10)}\`\n`),
    made.padded(bytes, 2),
  ]);
  return Buffer.concat([Buffer.from("!<arch>\n"), ...pieces]);
}

function repeated(count: number, wrap: (inner: Buffer) => Buffer): Buffer {
  return count === 0 ? good : wrap(repeated(count - 1, wrap));
}

describe("a damaged container", () => {
  test("is named with its file, member and offset, and the rest is still reported", async () => {
    box.write({ "lib.a": archive({ "cut.o": good.subarray(0, -2), "whole.o": good }), good });
    const { status, stdout, stderr } = await box.offlink("images --json lib.a absent good");
    expect(status).toBe(2);
    expect(stderr.split("\n")).toEqual([
      `offlink: error: lib.a(cut.o): truncated or corrupt: no room for the bundle entry ${HIP}gfx90a at offset 100`,
      "offlink: error: absent: no such file or directory",
      "",
    ]);
    expect(JSON.parse(stdout)).toMatchObject([{ member: "whole.o" }, { file: "good" }]);
  });

  test.each([
    ["fatbin", made.fatbin({ kind: "ptx", sm: 80 })],
    ["compressed bundle", made.compressedBundle(3, good)],
    ["compressed bundle of version 1", made.compressedBundle(1, good, made.zstdFrame(good))],
    ["OffloadBinary", binary(good)],
    ["archive", archive({ "a.o": good })],
  ])("a %s that is cut short is an error for every command", async (_, bytes) => {
    box.write({ cut: bytes.subarray(0, -9) });
    for (const command of ["images", "check --gpu sm_80", "extract -o -", "bundler --list --type=o --input"])
      expect(await box.refusal(command, "cut"), command).toMatch(/^offlink: error: cut: .* at offset \d+\n$/);
  });

  test.each([-1, 1])("a stream that is %i byte off its stated size is never handed out", async (difference) => {
    const text = Buffer.from(made.ptx("sm_80"));
    const plainSize = text.length + difference;
    box.write({ off: made.fatbin({ kind: "ptx", sm: 80, flags: 0x8000, payload: made.zstdFrame(text), plainSize }) });
    expect(await box.refusal("extract off -o -")).toContain("its size is not the stated one");
  });

  test("a member that is missing, or is a damaged archive, hides no other", async () => {
    const thin = ["absent", "good"].map((name) => `${`${name}/`.padEnd(48)}${"0".padEnd(10)}\`\n`);
    const cut = archive({ a: good }).subarray(0, -9);
    box.write({ good, "thin.a": `!<thin>\n${thin.join("")}`, "outer.a": archive({ cut, good }) });
    const { stdout, stderr } = await box.offlink("images --json thin.a outer.a");
    expect(stderr).toMatch(/thin.a\(absent\): no such file.*\n.*outer.a\(cut\): truncated/);
    expect(JSON.parse(stdout)).toMatchObject([{ member: "good" }, { member: "good" }]);
  });

  test.each([100, 100_000])("a wheel's member of %i bytes with one changed is never handed out", async (size) => {
    const image = Buffer.alloc(size);
    const wheel = made.zip({ bad: made.bundle([[`${HIP}gfx90a`, image]]), good });
    const changed = made.zip({ bad: made.bundle([[`${HIP}gfx90a`, image.fill(1, 50, 51)]]), good });
    const directoryOf = (zip: Buffer): Buffer => zip.subarray(zip.readUInt32LE(zip.length - 6));
    directoryOf(changed).set(directoryOf(wheel).subarray(16, 20), 16);
    box.write({ "changed.whl": changed });
    expect(await box.refusal("extract changed.whl --bundle -o -")).toBe(
      "offlink: error: changed.whl(bad): corrupt zip member: wrong checksum at offset 0\n",
    );
  });

  test("never turns a no into an error, nor an error into a yes", async () => {
    box.write({ good, cut: good.subarray(0, -2) });
    expect((await box.offlink("check good cut --gpu gfx1030")).status).toBe(1);
    expect((await box.offlink("check good cut --gpu gfx90a")).status).toBe(2);
  });
});

describe("limits", () => {
  const manyEntries = Buffer.concat([good.subarray(0, 24), pack([8, 250_001]), Buffer.alloc(24 * 250_001)]);
  const zeros = (blocks: number): Buffer =>
    made.fatbin({
      kind: "cubin",
      sm: 80,
      flags: 0x8000,
      payload: made.zstdFrame(good, blocks),
      plainSize: blocks * 2 ** 17,
    });
  test.each([
    ["archives are nested more than 8 deep", repeated(9, (inner) => archive({ a: inner }))],
    ["offload binaries are nested more than 8 deep", repeated(9, binary)],
    ["more than the limit of 250000 entries", manyEntries],
    ["cannot hold the 1099511627776 bytes that it claims", made.compressedBundle(3, good, undefined, 2 ** 40)],
    ["decompresses to more than the limit of 4 GiB", zeros(32_768)],
    ["unpacks to more than the limit of 4 GiB plus 256 times its size", zeros(40_000)],
    [
      "gave up after 100 errors",
      archive(Object.fromEntries(Array.from({ length: 200 }, (_, n) => [n, good.subarray(0, 30)]))),
    ],
  ])("%s", async (message, bytes) => {
    box.write({ excessive: bytes });
    expect(await box.refusal("images --kernels excessive")).toContain(message);
  });

  test("3 GiB of images are within the limit", async () => {
    const [blocks, count] = [128, 192];
    const text = Buffer.from(made.ptx("sm_80"));
    const [payload, plainSize] = [made.zstdFrame(text, blocks), text.length + blocks * 2 ** 17];
    box.write({ large: made.fatbin(...Array(count).fill({ kind: "ptx", sm: 80, flags: 0x8000, payload, plainSize })) });
    await box.output("extract large --out-dir images");
    expect(fs.readdirSync(box.path("images"))).toHaveLength(count);
  });

  test("nesting up to the limit is read", async () => {
    box.write({ nested: repeated(8, (inner) => archive({ a: inner })), inner: repeated(8, binary) });
    expect(await box.archs("nested inner")).toEqual(["gfx90a", "gfx90a"]);
  });
});

test("a pipe, or a thin archive that names itself, does not hang", async () => {
  await box.run("mkfifo pipe");
  expect(await box.refusal("images pipe")).toContain("pipe: not a regular file");
  box.write({ "self.a": `!<thin>\n${"self.a/".padEnd(48)}${"0".padEnd(10)}\`\n` });
  expect(await box.images("self.a")).toEqual([]);
});

test("an empty name, as from an unset variable, is not the current folder", async () => {
  for (const command of ["images", "check --gpu gfx90a", "extract -o -"])
    expect(await box.refusal(command, [""]), command).toContain("has an empty name");
});

test("a folder or a wheel shows all that its files show when they are named", async () => {
  const seeds = Object.entries(await SEEDS.files(box)).filter(([, bytes]) => !bytes.includes("PK\x03\x04"));
  const files = Object.fromEntries(seeds.map(([, bytes], index) => [`all/${100 + index}/file`, bytes]));
  box.write({ ...files, "all.whl": made.zip(files) });
  fs.writeFileSync(Buffer.from([...Buffer.from(box.path("all/")), 0xff]), "a name that is not UTF-8");
  const named = await box.images(Object.keys(files));
  expect(named.length).toBeGreaterThan(seeds.length / 2);
  expect(await box.images("all")).toEqual(named);
  expect(await box.archs("all.whl")).toEqual(named.map(({ arch }) => arch));
});

test.each([0, 60, 1000, 3900])("PTX in a wheel is found behind a comment of %i bytes", async (size) => {
  const comment = createHash("shake128", { outputLength: size }).digest("base64").slice(0, size);
  box.write({
    "ptx.whl": made.zip({ line: `//${comment}\n${made.ptx("sm_80")}`, block: `/*${comment}*/${made.ptx("sm_90")}` }),
  });
  expect(await box.archs("ptx.whl")).toEqual(["sm_80", "sm_90"]);
});

test("labels put no control byte and no line of their own on the terminal", async () => {
  const odd = made.bundle([[`${HIP}gfx\x1b[2J\x9b\nforged`, made.spirv("k\x07\nforged")]]);
  box.write({ odd, "odd.whl": made.zip({ "a\x1b[2J\nforged": odd }) });
  for (const command of [
    "images",
    "images --kernels",
    "images --json",
    "check --gpu gfx90a",
    "extract --arch x -o -",
    `bundler --unbundle --type=o --targets=${HIP}gfx90a --output=- --input`,
  ]) {
    const { stdout, stderr } = await box.offlink(command, command.startsWith("bundler") ? "odd" : "odd.whl");
    expect(stdout + stderr, command).toContain("forged");
    expect(stdout + stderr, command).not.toMatch(/[^\P{Cc}\n]|^forged/mu);
  }
});

test("mutations of each format end in an answer or an error that names the cause", async () => {
  const seeds = Object.values(await SEEDS.files(box));
  const random = seededRandom(4);
  const openFiles = (): number => fs.readdirSync("/proc/self/fd").length;
  const before = openFiles();
  for (let run = 0; run < 1500; run++) await expect(fuzz(mutate(seeds, random))).resolves.toBeUndefined();
  await expect.poll(openFiles).toBeLessThanOrEqual(before);
});
