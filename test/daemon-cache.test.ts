import * as fs from "node:fs";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { Cache } from "../dist/daemon/cache/cache.js";
import { measure, readEntries, trim, writeEntries } from "../dist/daemon/cache/disk.js";
import { Statistics } from "../dist/daemon/cache/statistics.js";
import { digestOf } from "../dist/daemon/system/bytes.js";
import { FileMemo } from "../dist/daemon/system/file-memo.js";
import { fingerprintOf } from "../dist/daemon/system/fingerprint.js";
import { compileProgram, equalsColdLink, LANGUAGE, linkLine, NO_DAEMON, setFactor } from "./support/daemon.js";
import { hip } from "./support/languages.js";
import { BINDIR, OFFLINK, Project, type RunOptions, type Words } from "./support/project.js";

const SETTLED_MS = 2_100;

async function isReused(project: Project, options: RunOptions, ...line: Words): Promise<boolean> {
  return (await project.linkWith(options, ...line)).targets.every((target) => target.isReused);
}

/** In place, and with its old size and modification time. */
function overwriteQuietly(path: string, bytes: Uint8Array): void {
  expect(bytes.length).toBe(fs.statSync(path).size);
  fs.writeFileSync(path, bytes, { flag: "r+" });
  fs.utimesSync(path, 1e9, 1e9);
}

describe("the key", () => {
  test("holds the device code, its order and the flags, and not names, folders or unrelated variables", async () => {
    const project = await compileProgram(new Project());
    const reuses = (...line: Words) => isReused(project, {}, ...line);
    expect([await reuses(...linkLine()), await reuses(...linkLine("other"))]).toEqual([false, true]);
    project.write({
      "elsewhere/main.o": project.read("main.o"),
      "elsewhere/x.o": project.read("f.o"),
      "elsewhere/y.o": project.read("g.o"),
    });
    const elsewhere = { cwd: project.path("elsewhere"), env: { BUILD_NUMBER: "7" } };
    expect(await isReused(project, elsewhere, ...LANGUAGE.link, "-fuse-ld=lld main.o x.o y.o")).toBe(true);

    expect(await reuses(...LANGUAGE.link, "-fuse-ld=lld main.o g.o f.o")).toBe(false);
    expect(await reuses(...linkLine("app", "-O3"))).toBe(false);
    expect(await reuses(...linkLine("app", "-Xoffload-linker --build-id=sha1"))).toBe(false);
    expect(await isReused(project, { env: { OFFLINK_LTO: "whole" } }, ...linkLine())).toBe(false);
    await setFactor(project, "f", 5);
    expect(await reuses(...linkLine())).toBe(false);
    await setFactor(project, "g", 7);
    await project.link(...linkLine());
    expect(await project.run("./app")).toBe("6 8");
  });

  test("follows a device library that is upgraded in place, or shadowed by a new one", async () => {
    const project = await compileProgram(new Project());
    const library = async (value: number): Promise<Buffer> => {
      project.write({ "base.c": `int base(void) { return ${value}; }` });
      await project.compile(["-O1 -fPIC"], "base.c");
      await project.run("llvm-ar rcD made.a base.o");
      return project.read("made.a");
    };
    project.write({
      "f.c":
        "int base(void);\n#pragma omp declare target(base)\nint f(int v) {\n#pragma omp target map(tofrom : v)\nv = base();\nreturn v; }",
      "first/empty": "",
      "second/libbase.a": await library(10),
    });
    await project.compile(LANGUAGE.compile, "f.c");
    const run = async () => {
      await project.link(...linkLine("app", "-Lfirst -Lsecond -lbase"));
      return project.run("./app");
    };
    fs.utimesSync(project.path("second/libbase.a"), 1e9, 1e9);
    await sleep(SETTLED_MS);
    expect(await run()).toBe("10 4");
    overwriteQuietly(project.path("second/libbase.a"), await library(20));
    expect(await run()).toBe("20 4");
    project.write({ "first/libbase.a": await library(30) });
    expect(await run()).toBe("30 4");
  });

  test("follows a linker that is upgraded in place", async () => {
    const project = await compileProgram(new Project());
    const linker = project.path("bin/ld.lld");
    const script = (soname: string) =>
      Buffer.from(`#!/bin/sh\nexec '${project.llvm}/bin/ld.lld' "$@" -soname ${soname}\n`);
    project.write({ "bin/ld.lld": script("version-1") });
    fs.chmodSync(linker, 0o755);
    fs.utimesSync(linker, 1e9, 1e9);
    await sleep(SETTLED_MS);
    const line = linkLine("app", `--ld-path=${linker}`);
    expect([await isReused(project, {}, ...line), await isReused(project, {}, ...line)]).toEqual([false, true]);
    overwriteQuietly(linker, script("version-2"));
    expect(await isReused(project, {}, ...line)).toBe(false);
    expect((await project.offlink("extract app -o -")).bytes.includes("version-2")).toBe(true);
  });

  test("follows a toolchain that is swapped for another under the same path", async () => {
    const project = await compileProgram(new Project(19));
    const newer = await compileProgram(new Project(22));
    const prefix = project.path("llvm");
    fs.symlinkSync(project.llvm, prefix);
    await project.linkWith({ env: { OFFLINK_LLVM: prefix } }, ...linkLine());
    fs.rmSync(prefix);
    fs.symlinkSync(newer.llvm, prefix);
    await newer.linkWith(
      { env: { OFFLINK_LLVM: prefix, OFFLINK_CACHE_DIR: project.cache, XDG_RUNTIME_DIR: project.env.XDG_RUNTIME_DIR } },
      ...linkLine(),
    );
    expect([await project.run("./app"), await newer.run("./app")]).toEqual(["3 4", "3 4"]);
    expect(await equalsColdLink(newer)).toBe(true);
  });
});

describe("when stat is trusted", () => {
  test("an object rewritten with its old size and time is read again, whether young or long unchanged", async () => {
    const project = await compileProgram(new Project());
    const versions = [];
    for (const factor of [6, 10, 12]) {
      // In place, since the source's inode is in the kernel's name.
      fs.writeFileSync(
        project.path("f.c"),
        project
          .read("f.c")
          .toString()
          .replace(/\* \d+/, `* ${factor}`),
      );
      await project.compile(LANGUAGE.compile, "f.c");
      versions.push({ factor, bytes: project.read("f.o") });
    }
    const size = Math.max(...versions.map(({ bytes }) => bytes.length));
    fs.truncateSync(project.path("f.o"), size);
    for (const [index, { factor, bytes }] of versions.entries()) {
      overwriteQuietly(project.path("f.o"), Buffer.concat([bytes], size));
      if (index === 1) await sleep(SETTLED_MS);
      await project.link(...linkLine());
      expect(await project.run("./app")).toBe(`${factor + 1} 4`);
    }
  });

  test("only once a file has settled, and only on a file system that is known to keep change times", async () => {
    const project = new Project(22, { file: "one" });
    let readCount = 0;
    const memo = new FileMemo(async (paths) =>
      paths.map((path) => ({ value: ++readCount, fingerprints: [fingerprintOf(path)], weight: 1 })),
    );
    const young = fs.statSync(project.path("file"));
    expect(fingerprintOf(project.path("file"), Object.assign(young, { ctimeMs: Date.now() })).isTrusted).toBe(false);
    await sleep(SETTLED_MS);
    const values = async (path: string) => [(await memo.getAll([path]))[0].value, (await memo.getAll([path]))[0].value];
    expect(await values(project.path("file"))).toEqual([1, 1]);
    expect(await values("/proc/version")).toEqual([2, 3]);
  });
});

describe("entries", () => {
  const key = (name: unknown) => digestOf(String(name));

  test("any changed byte, any cut, and a move to another name are misses", () => {
    const project = new Project();
    const payload = Buffer.from("some device code");
    writeEntries(project.cache, [{ key: key(1), payload }], [], 1e9);
    const [path] = project.cacheFiles();
    const whole = fs.readFileSync(path);
    for (let at = 0; at < whole.length; at++) {
      for (const damaged of [whole.subarray(0, at), whole.with(at, whole[at] ^ 1)]) {
        fs.writeFileSync(path, damaged);
        expect(readEntries(project.cache, [key(1)])).toEqual([undefined]);
      }
    }
    writeEntries(project.cache, [{ key: key(2), payload }], [], 1e9);
    for (const each of project.cacheFiles()) fs.writeFileSync(each, whole);
    expect(readEntries(project.cache, [key(1), key(2)])).toEqual([payload, undefined]);
  });

  test("a damaged, cut or emptied cache gives the same bytes, and is mended", async () => {
    const project = await compileProgram(new Project());
    await project.linkWith(NO_DAEMON, ...linkLine("first"));
    const harms = [
      (bytes: Buffer) => bytes.with(-1, bytes.at(-1) ^ 1),
      (bytes: Buffer) => bytes.subarray(0, bytes.length >> 1),
    ];
    for (const harm of harms) {
      for (const path of [...project.cacheFiles(), `${project.cache}/usage`, `${project.cache}/stats`])
        fs.writeFileSync(path, harm(fs.readFileSync(path)));
      expect(await isReused(project, NO_DAEMON, ...linkLine())).toBe(false);
      expect(project.read("app").equals(project.read("first"))).toBe(true);
    }
    expect(await isReused(project, NO_DAEMON, ...linkLine())).toBe(true);
  });

  test("share no storage with an output, which its user may change", async () => {
    const project = await compileProgram(new Project());
    await project.linkWith(NO_DAEMON, ...linkLine());
    fs.writeFileSync(project.path("app"), Buffer.alloc(project.read("app").length), { flag: "r+" });
    expect(await isReused(project, NO_DAEMON, ...linkLine())).toBe(true);
    expect(await project.run("./app")).toBe("3 4");
  });

  test("the folder never stays over its cap, whatever is stored", () => {
    const project = new Project();
    const batches = fc.array(fc.array(fc.tuple(fc.nat(30), fc.nat(40_000)), { maxLength: 6 }), { maxLength: 12 });
    const property = fc.property(batches, fc.integer({ min: 0, max: 200_000 }), (stores, cap) => {
      fs.rmSync(project.cache, { recursive: true, force: true });
      for (const batch of stores) {
        writeEntries(
          project.cache,
          batch.map(([name, size]) => ({ key: key(name), payload: Buffer.alloc(size) })),
          [],
          cap,
        );
        expect(measure(project.cache).bytes).toBeLessThanOrEqual(cap);
      }
    });
    fc.assert(property, { seed: 2, numRuns: 40 });
  });

  test("trimming takes those unused for longest, and nothing that is not ours", () => {
    const project = new Project();
    const keys = [0, 1, 2, 3].map(key);
    writeEntries(
      project.cache,
      keys.map((each) => ({ key: each, payload: Buffer.from("x") })),
      [],
      1e9,
    );
    const pathOf = (each: string) => project.cacheFiles().find((path) => path.endsWith(each.slice(2)));
    for (const [age, each] of keys.entries()) fs.utimesSync(pathOf(each), 1e9 + age, 1e9 + age);
    const foreign = [`${project.cache}/notes.txt`, `${dirname(pathOf(keys[1]))}/.nfs0001`];
    for (const path of foreign) fs.writeFileSync(path, "keep");
    readEntries(project.cache, [keys[0]]);
    trim(project.cache, 3 * 4096);
    expect(readEntries(project.cache, keys).map(Boolean)).toEqual([true, false, false, true]);
    trim(project.cache, 0);
    expect([project.cacheFiles(), foreign.map(fs.existsSync)]).toEqual([[], [true, true]]);
  });

  test("OFFLINK_CACHE_SIZE holds for links", async () => {
    const project = await compileProgram(new Project());
    await project.link(...linkLine());
    const cap = 24 << 10;
    expect(measure(project.cache).bytes).toBeGreaterThan(cap);
    await setFactor(project, "f", 5);
    await project.runWith({ env: { OFFLINK_CACHE_SIZE: "24K" } }, ["clang++", "-B", BINDIR], ...linkLine());
    await project.offlink("stop");
    expect(measure(project.cache).bytes).toBeLessThanOrEqual(cap);
    expect(await project.run("./app")).toBe("6 4");
  });

  test("statistics add up across processes, survive a torn line, and stay small", async () => {
    const { cache } = new Project();
    const writers = [new Statistics(cache), new Statistics(cache)];
    for (let round = 0; round < 400; round++) {
      const writer = writers[round % 2];
      writer.add("links", 2);
      writer.add(`${round}`.padEnd(900, "x"));
      await writer.flush();
      if (round === 3) fs.appendFileSync(`${cache}/stats`, '\n{"links":9');
    }
    expect((await writers[0].read()).get("links")).toBe(800);
    expect(fs.statSync(`${cache}/stats`).size).toBeLessThanOrEqual(256 << 10);
  });
});

test("requests for one key share the work, and one that is cancelled takes nothing from the others", async () => {
  const cache = new Cache("");
  const [first, second, third] = [new AbortController(), new AbortController(), new AbortController()];
  const workers: AbortController[] = [];
  let finish = (_: string) => {};
  const obtain = (controller: AbortController) =>
    cache.obtain("key", controller.signal, () => {
      workers.push(controller);
      return new Promise<string>((resolve, reject) => {
        finish = resolve;
        controller.signal.addEventListener("abort", () => reject("cancelled"));
      });
    });
  const results = Promise.allSettled([first, second, third, new AbortController()].map(obtain));
  await sleep(0);
  third.abort("cancelled");
  first.abort();
  await sleep(0);
  finish("image");
  expect(await results).toMatchObject([
    { reason: "cancelled" },
    { value: { value: "image", isReused: false } },
    { reason: "cancelled" },
    { value: { value: "image", isReused: true } },
  ]);
  expect(workers).toHaveLength(2);
});

test.each(["partition", "whole"])("a hit replays the warnings, and a failure is never stored (%s)", async (mode) => {
  const project = new Project();
  project.env.OFFLINK_LTO = mode;
  const language = hip("gfx90a,gfx942");
  const line = [...language.link, "-shared k.o -o k.so"];
  const compile = (body: string) => {
    project.write({
      "k.cpp": `__device__ __attribute__((warning("mind the gap"), noinline)) void old(int *p) { *p += 2; }\n__device__ void lost();\n__global__ void k(int *p) { ${body} }`,
    });
    return project.compile(language.compile, "k.cpp");
  };
  await compile("old(p);");
  const cold = await project.link(...line);
  expect(cold.stderr).toContain("mind the gap");
  await project.offlink("stop");
  const warm = await project.link(...line);
  expect(warm).toMatchObject({ stderr: cold.stderr, targets: [{ isReused: true }, { isReused: true }] });

  await compile("lost();");
  const failures = [await project.tryLink({}, ...line), await project.tryLink({}, ...line)];
  expect(failures[0]).toMatchObject({ status: 1, stderr: expect.stringContaining("lost") });
  expect(failures[1].stderr).toBe(failures[0].stderr);
  expect((await project.explain("k.so")).steps.map(({ name }) => name)).toContain("whole-program link");
});

test("daemons share a folder with no lock, while each evicts what the others use", async () => {
  const project = await compileProgram(new Project());
  const hosts = ["1", "2", "3"].map((job) => ({ env: { SLURM_JOB_ID: job } }));
  try {
    await project.linkWith(hosts[0], ...linkLine("first"));
    expect(await isReused(project, hosts[1], ...linkLine("second"))).toBe(true);
    await setFactor(project, "f", 5);
    const evictions = setInterval(() => trim(project.cache, 0), 15);
    const results = await Promise.all(hosts.map((host, index) => project.tryLink(host, ...linkLine(`app${index}`))));
    clearInterval(evictions);
    expect(results).toMatchObject(hosts.map(() => ({ status: 0, stderr: "" })));
    expect(await equalsColdLink(project, "app0")).toBe(true);
    for (const name of ["app1", "app2"]) expect(project.read(name).equals(project.read("cold"))).toBe(true);
  } finally {
    await Promise.all(hosts.map((host) => project.try(host, [OFFLINK], "stop")));
  }
});
