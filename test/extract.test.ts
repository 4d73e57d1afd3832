import * as fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, expect, test } from "vitest";
import * as made from "./support/containers.js";
import { Inspecting } from "./support/inspecting.js";
import { OFFLINK } from "./support/sandbox.js";

const box = new Inspecting();
const { HIP } = made;
const stockList = async (type: string, file: string): Promise<string[] | undefined> =>
  (await box.run(`clang-offload-bundler --list --type=${type} --input=${file}`)).match(/gfx\S+/g)?.sort();

beforeAll(async () => {
  await box.linkUnevenLibrary("l.so", "--offload-compress");
  await box.compileHip("fill", "gfx90a", "one.o", "-fgpu-rdc");
  await box.compileHip("fill", "gfx90a,gfx1030", "two.o", "-fgpu-rdc");
});

test.each(["one.o", "two.o --arch gfx90a", "two.o --gpu gfx90a:xnack+"])("%s gives plain bitcode", async (args) => {
  const { bytes } = await box.offlink("extract -o -", args);
  expect((await box.runWith({ input: bytes }, "opt -S")).stdout).toContain('"target-cpu"="gfx90a"');
});

test("a compressed image comes out as the stock bundler gives it", async () => {
  await box.run("llvm-objcopy --dump-section .hip_fatbin=section l.so.fill.o /dev/null");
  await box.run(`clang-offload-bundler --unbundle --type=o --targets=${HIP}gfx1030 --input=section --output=stock`);
  await box.output("extract l.so --arch gfx1030 -o ours");
  expect(box.read("ours")).toEqual(box.read("stock"));
});

test.each([
  [
    "l.so --arch gfx90a -o kept",
    /2 images match.*\n {2}gfx90a, elf, in container 0 of l.so\n {2}gfx90a, elf, in container 1/,
  ],
  ["two.o -o -", /2 images match/],
  ["l.so --arch gfx906 -o kept", /no image matches; it holds gfx1030, gfx90a, gfx1100/],
  ["l.so --format ptx --out-dir none", /no image matches/],
  ["fill.hip -o kept", /fill.hip: holds no device code/],
  ["kept -o ./kept", /is the input/],
  ["one.o", /say where the images go/],
  ["one.o -o none/image", /cannot write none\/image: no such file/],
])("extract %s fails, and writes nothing", async (args, message) => {
  box.write({ kept: "kept" });
  expect(await box.offlink("extract", args)).toMatchObject({
    status: 2,
    stdout: "",
    stderr: expect.stringMatching(message),
  });
  expect([box.read("kept").toString(), box.exists("none")]).toEqual(["kept", false]);
});

test("--bundle gives a bundle for one image as for many", async () => {
  await box.output("extract one.o --bundle -o one.bundle");
  await box.output("extract two.o --bundle -o two.bundle");
  expect(await stockList("bc", "one.bundle")).toEqual(["gfx90a"]);
  expect(await stockList("bc", "two.bundle")).toEqual(["gfx1030", "gfx90a"]);
  await box.output("extract l.so --bundle -o all.bundle");
  expect(await box.archs("all.bundle")).toEqual(await box.archs("l.so"));
});

test("--bundle keeps text as text", async () => {
  await box.compileHip("fill", "gfx90a,gfx1030", "two.s", "--cuda-device-only --gpu-bundle-output -S");
  await box.output("extract two.s --arch gfx90a --bundle -o one.s");
  expect(await stockList("s", "one.s")).toEqual(["gfx90a"]);
  const plain = await box.output("extract two.s --arch gfx90a -o -");
  expect(plain).toContain("s_endpgm");
  expect(plain).not.toContain("__CLANG_OFFLOAD_BUNDLE__");
});

test("--out-dir gives a file for each image, and prints the names", async () => {
  const names = ["0.gfx1030", "0.gfx90a", "1.gfx1100", "1.gfx90a"].map((name) => `new/folder/l.so.${name}.elf`);
  expect(await box.output("extract l.so --out-dir new/folder")).toBe(`${names.join("\n")}\n`);
  expect(await box.archs(names)).toEqual(await box.archs("l.so"));
});

test("no label leads out of the folder or onto another image's name", async () => {
  const archs = ["gfx/../../../x", "gfx1", "GFX1", "gfx1", "gfx\x1b[2J", `gfx${"9".repeat(900)}`];
  const entries = made.bundle(archs.map((arch, index) => [HIP + arch, `image ${index}`]));
  box.write({ "odd.whl": made.zip({ "../../..": entries }) });
  await box.output("extract odd.whl --out-dir odd");
  const names = fs.readdirSync(box.path("odd"));
  expect(names.map((name) => box.read(`odd/${name}`).toString()).sort()).toEqual(
    archs.map((_, index) => `image ${index}`),
  );
  for (const name of names) expect(name).toMatch(/^\w[\w.+~-]{1,200}$/);
});

test("an output that is a symbolic link is written through", async () => {
  box.write({ "real/target": "old" });
  fs.symlinkSync("real/target", box.path("link"));
  await box.output("extract one.o -o link");
  expect(await box.archs("real/target")).toEqual(["gfx90a"]);
});

test("an output never goes to the daemon's own descriptors, however it is spelt", async () => {
  fs.symlinkSync("/dev/stdout", box.path("near"));
  fs.symlinkSync("near", box.path("far"));
  for (const output of ["far", "/dev//stdout", "/proc/thread-self/fd/1"])
    expect(await box.refusal("extract one.o -o", output)).toContain("only the calling process can open it");
});

test("a link in the output folder is not followed", async () => {
  box.write({ outside: "kept", "linked/other": "" });
  fs.symlinkSync("../outside", box.path("linked/one.o.0.gfx90a.bc"));
  expect(await box.output("extract one.o --out-dir linked")).toBe("linked/one.o.0.gfx90a.bc\n");
  expect(box.read("outside").toString()).toBe("kept");
});

test("an interrupted extraction writes no more files", async () => {
  const count = 100_000;
  box.write({ many: made.bundle(Array.from({ length: count }, (_, index) => [`${HIP}gfx${index}`, "code"])) });
  const { child, result } = box.start({}, [OFFLINK], "extract many --out-dir some");
  await expect.poll(() => box.exists("some"), { timeout: 60_000, interval: 5 }).toBe(true);
  child.kill("SIGINT");
  await result;
  let [before, now] = [-1, 0];
  while (before !== now) {
    await sleep(300);
    [before, now] = [now, fs.readdirSync(box.path("some")).length];
  }
  expect(now).toBeLessThan(count);
});
