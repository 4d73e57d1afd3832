import * as fs from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, beforeEach, describe, expect, test } from "vitest";
import type { LinkReport } from "../client/report.js";
import { outlineOf } from "../dist/daemon/partition/ir/outline.js";
import { projectRoot } from "../scripts/toolchains.js";
import { Checkout, recompiledCount, sources } from "./support/checkout.js";
import { cuda, gpuOpenMp, hip, hostOpenMp } from "./support/languages.js";
import { LOGIN, Nginx, TOKEN } from "./support/nginx.js";
import { lacksCuda, OFFLINK } from "./support/project.js";
import { until } from "./support/servers.js";

const nginx = new Nginx();
const HIP = hip("gfx90a,gfx1100");
const reader = (folder = "open") => ({ OFFLINK_REMOTE_CACHE: `${nginx.http}/${folder}` });
const writer = (folder = "open") => ({ ...reader(folder), OFFLINK_REMOTE_WRITE: "1" });

beforeAll(async () => void (await nginx.start()));
afterAll(() => nginx.stop());
beforeEach(() => {
  fs.rmSync(nginx.path("store"), { recursive: true, force: true });
  nginx.takeRequests();
});

function expectAllPartitionsDownloaded({ targets }: LinkReport): void {
  for (const { isDownloaded, partitionCount, downloadedPartitionCount, recompiled } of targets) {
    expect({ isDownloaded, recompiled }).toEqual({ isDownloaded: false, recompiled: [] });
    expect(downloadedPartitionCount).toBeGreaterThan(partitionCount / 2);
  }
}

describe("a second checkout compiles nothing, and gets the bytes of its own cold link", () => {
  const story = async (major: 19 | 22, kind: "hip" | "openmp", language: typeof HIP): Promise<void> => {
    const first = await Checkout.of(major, sources(kind), language);
    expect(recompiledCount(await first.linkCold(writer()))).toBeGreaterThan(1);

    const second = await Checkout.of(major, sources(kind), language, "another földer");
    const shared = await second.linkCold(reader());
    expect(shared.stderr).toBe("");
    expectAllPartitionsDownloaded(shared);
    expect(shared.bytes).toBe((await second.linkCold({})).bytes);
    // The names in the objects differ between checkouts, so this is no copy of the first one's image.
    expect(shared.bytes).not.toBe((await first.linkCold(reader())).bytes);
  };
  test("HIP", () => story(22, "hip", HIP));
  test("HIP with debug information, if the folder is mapped away", async () => {
    const debugCheckout = async (): Promise<Checkout> => {
      const checkout = await Checkout.of(22, sources("hip", 1), hip("gfx90a", "-O2 -g"));
      const flags = [...hip("gfx90a", "-O2 -g").compile, `-ffile-prefix-map=${checkout.folder}=.`];
      await checkout.compile(flags, ...["main", "helpers", "physics0"].map((name) => checkout.path(`${name}.cpp`)));
      return checkout;
    };
    await (await debugCheckout()).linkCold(writer());
    const second = await debugCheckout();
    const shared = await second.linkCold(reader());
    // With debug information a partition has its real names, and that of the data holds each unit's ID.
    expect(shared.targets[0]?.recompiled.map(({ kind }) => kind)).toEqual(["data"]);
    expect(shared.bytes).toBe((await second.linkCold({})).bytes);
  });
  test("OpenMP with the device runtime", () => story(19, "openmp", gpuOpenMp("gfx90a", "-O2 -foffload-lto")));
  test.skipIf(lacksCuda)("CUDA", async () => {
    const source = (name: string) => `static __global__ void k(int *p) { *p = ${name.length}; } auto ${name} = k;`;
    const files = { "a.cpp": source("a"), "main.cpp": `${source("main_kernel")} int main() {}` };
    const language = cuda("sm_80", "-O2 -foffload-lto");
    await (await Checkout.of(22, files, language)).linkCold(writer());
    const second = await Checkout.of(22, files, language);
    const shared = await second.linkCold(reader());
    expectAllPartitionsDownloaded(shared);
    expect(shared.bytes).toBe((await second.linkCold({})).bytes);
  });
});

test("only images, partitions and their sets are stored, and only by a writer", async () => {
  const checkout = await Checkout.of(22, sources("hip"), HIP);
  await checkout.linkCold(reader());
  expect(new Set(nginx.takeRequests().map(({ method, status }) => `${method} ${status}`))).toEqual(
    new Set(["GET 404"]),
  );

  const report = await checkout.linkCold(writer());
  expect(nginx.entries()).toHaveLength(2 * report.targets.length + recompiledCount(report));
  for (const entry of nginx.entries()) expect(fs.readFileSync(entry).includes(checkout.home)).toBe(false);

  nginx.takeRequests();
  const again = await checkout.linkCold(writer());
  expect(again.targets.map(({ isDownloaded }) => isDownloaded)).toEqual([true, true]);
  expect(again.bytes).toBe(report.bytes);
  expect(nginx.takeRequests().map(({ method }) => method)).toEqual(["GET", "GET"]);
  expect((await checkout.offlink("explain")).stdout).toContain("gfx90a: image reused from the shared cache");

  // A download is kept, so the next link asks nobody.
  await checkout.linkApp(writer());
  expect(nginx.takeRequests()).toEqual([]);
});

test("after an edit, only the changed partition is compiled", async () => {
  const checkout = await Checkout.of(22, sources("hip"), HIP);
  await checkout.linkCold(writer());
  checkout.edit("physics0.cpp", "// edits to kernel 1\n", "v += 17;\n");
  await checkout.compile(HIP.compile, "physics0.cpp");
  const edited = await checkout.linkCold(reader());
  expect(edited.targets.map(({ recompiled }) => recompiled.length)).toEqual([1, 1]);
  expect(edited.bytes).toBe((await checkout.linkCold({})).bytes);
});

test("a writer also stores the partitions that were compiled ahead of its link", async () => {
  const checkout = await Checkout.of(22, sources("hip"), hip("gfx90a"));
  const env = { ...writer(), OFFLINK_WATCH: "eager" };
  await checkout.linkApp(env);
  checkout.edit("physics0.cpp", "// edits to kernel 1\n", "v += 17;\n");
  await checkout.compile(hip("gfx90a").compile, "physics0.cpp");
  await until(
    "work ahead",
    async () => JSON.parse(await checkout.run([OFFLINK], "status --json")).watch.partitionsCompiledAhead,
  );
  expect(recompiledCount(await checkout.linkApp(env))).toBe(0);
  await checkout.offlink("stop");

  const files = { ...sources("hip"), "physics0.cpp": `${checkout.read("physics0.cpp")}` };
  // One more variable, so that each partition is looked up.
  const second = await Checkout.of(22, { ...files, "more.cpp": "__device__ int more;" }, hip("gfx90a"));
  expect((await second.linkCold(reader())).targets[0]?.recompiled.map(({ kind }) => kind)).toEqual(["data"]);
});

describe("a set of partitions", () => {
  const unit = (name: string) => `
    static __device__ int counter;
    namespace { __global__ void hidden(int *p) { *p = counter++; } }
    static __global__ void indirect(int *p, int (**f)(int)) { *p = f[0](counter); }
    static __device__ int twice(int v) { return 2 * v; }
    __device__ int (*${name}_pointer)(int) = twice;
    void *${name}(int i) { return i ? (void *)hidden : (void *)indirect; }`;
  const FILES = { "a.cpp": unit("a"), "main.cpp": `${unit("b")} int main() {}` };

  test("gives another checkout its own names, in one download for each image", async () => {
    await (await Checkout.of(22, FILES, HIP)).linkCold(writer());
    const second = await Checkout.of(22, FILES, HIP);
    nginx.takeRequests();
    const shared = await second.linkCold(reader());
    expect(
      nginx
        .takeRequests()
        .map(({ status }) => status)
        .sort(),
    ).toEqual([200, 200, 404, 404]);
    const cold = await second.linkCold({});
    expect(shared.bytes).toBe(cold.bytes);
    expect(shared.targets[0]?.sharedKernels).toEqual(cold.targets[0]?.sharedKernels);
    expect(shared.targets[0]?.sharedKernels.join()).toMatch(/indirect.*\.intern\./);
  });

  test("is found by an outline that hides folders and IDs in names, and nothing else", () => {
    const [one, two, three] = ["0123456789abcdef", "fedcba987654321", "1111222233334444"];
    const outline = (path: string, id: string, other: string, data: string) =>
      outlineOf(`source_filename = "${path}"
@__hip_cuid_${id} = global i8 0
@v.static.${other} = global [9 x i8] c"@v.static.${data}"
define void @k.intern.${id}() {
}`);
    const { digest, unitIds } = outline("/a/x.cpp", one, one, one);
    expect(unitIds).toEqual([one]);
    expect(outline("/b/c/x.cpp", two, two, one)).toEqual({ digest, unitIds: [two] });
    expect(outline("x.cpp", two, two, one).digest).toBe(digest);
    const others = [
      outline("/a/y.cpp", one, one, one),
      outline("/a/x.cpp", one, three, one),
      outline("/a/x.cpp", two, two, two),
    ];
    for (const other of others) expect(other.digest).not.toBe(digest);
  });
});

describe("keys rest on contents", () => {
  /** The same toolchain and the same offlink, installed elsewhere, for a user with another home. */
  const relocate = async (checkout: Checkout): Promise<{ env: Record<string, string>; bindir: string }> => {
    const root = join(checkout.home, "elsewhere");
    const llvm = join(root, "llvm");
    const copy = (from: string, to: string) => fs.cpSync(from, to, { dereference: true, recursive: true });
    for (const tool of ["clang", "ld.lld", "clang-nvlink-wrapper"])
      copy(join(checkout.llvm, "bin", tool), join(llvm, "bin", tool));
    fs.mkdirSync(join(llvm, "lib"));
    for (const name of fs.readdirSync(join(checkout.llvm, "lib")))
      fs.symlinkSync(join(checkout.llvm, "lib", name), join(llvm, "lib", name));
    for (const part of ["bin", "dist/client", "dist/daemon", "package.json", "build/stamp"])
      copy(join(projectRoot, part), join(root, part));
    for (const part of ["node_modules", "build/Release"]) fs.symlinkSync(join(projectRoot, part), join(root, part));
    fs.mkdirSync(join(root, "libexec"));
    fs.symlinkSync("../bin/offlink", join(root, "libexec/clang-linker-wrapper"));
    const env = {
      OFFLINK_LLVM: llvm,
      LIBRARY_PATH: `${llvm}/lib`,
      LD_LIBRARY_PATH: `${llvm}/lib`,
      HOME: root,
      USER: "other",
    };
    return { env: { ...env, OFFLINK_DAEMON: "0" }, bindir: join(root, "libexec") };
  };
  const reuseElsewhere = async (checkout: Checkout, mode: Record<string, string>): Promise<boolean[]> => {
    await checkout.linkCold({ ...writer(), ...mode });
    const { env, bindir } = await relocate(checkout);
    checkout.bindir = bindir;
    const moved = await checkout.linkCold({ ...reader(), ...mode, ...env });
    expect(moved.bytes).toBe((await checkout.linkCold({ ...mode, ...env })).bytes);
    return moved.targets.map(({ isDownloaded }) => isDownloaded);
  };

  test.each(["partition", "whole"])("and not on where the tools are, for AMD with OFFLINK_LTO=%s", async (mode) => {
    const checkout = await Checkout.of(22, sources("hip"), hip("gfx90a"));
    expect(await reuseElsewhere(checkout, { OFFLINK_LTO: mode })).toEqual([true]);
  });

  test("for the host's triple, whose image runs", async () => {
    const files = { "main.cpp": "int main() {\nint v = 1;\n#pragma omp target map(v)\nv--;\nreturn v; }" };
    const checkout = await Checkout.of(22, files, hostOpenMp("-O2 -foffload-lto"));
    expect(await reuseElsewhere(checkout, {})).toEqual([true]);
    await checkout.run("./app");
  });

  test.skipIf(lacksCuda).each([
    ["partition", true],
    ["whole", false],
  ])("for NVIDIA with OFFLINK_LTO=%s, unless nvlink writes the paths into the image", async (mode, isShared) => {
    const files = { "main.cpp": "__global__ void k(int *p) { *p = 1; } int main() {}" };
    const checkout = await Checkout.of(22, files, cuda("sm_80", "-O2 -foffload-lto"));
    expect(await reuseElsewhere(checkout, { OFFLINK_LTO: mode })).toEqual([isShared]);
  });

  test("so a library of the same name with other code is a miss", async () => {
    const files = {
      "main.cpp": "int value();\nint main() {\nint v;\n#pragma omp target map(from : v)\nv = value();\nreturn v; }",
      "one/value.cpp": "int value() { return 1; }",
      "two/value.cpp": "int value() { return 2; }",
    };
    const checkout = await Checkout.of(22, { "main.cpp": files["main.cpp"] }, hostOpenMp());
    checkout.write(files);
    for (const [folder, expected] of [
      ["one", 1],
      ["two", 2],
    ] as const) {
      await checkout.compile(["-fPIC"], `${folder}/value.cpp`);
      await checkout.run(`llvm-ar rc ${folder}/libvalue.a ${folder}/value.o`);
      await checkout.linkCold(writer(), `-L${folder} -lvalue`);
      expect((await checkout.try({}, "./app")).status).toBe(expected);
    }
  });
});

describe("credentials", () => {
  const login = `${LOGIN.user}:${encodeURIComponent(LOGIN.password)}`;
  const basic = (base: string, text = login) => `${base.replace("//", `//${text}@`)}/basic/`;

  test.each([
    ["a bearer token", () => ({ ...writer("bearer"), OFFLINK_REMOTE_TOKEN: `${TOKEN}\n` })],
    ["a password", () => ({ ...writer(), OFFLINK_REMOTE_CACHE: basic(nginx.http) })],
    [
      "a password over TLS",
      () => ({ ...writer(), OFFLINK_REMOTE_CACHE: basic(nginx.https), NODE_EXTRA_CA_CERTS: nginx.certificate }),
    ],
  ])("%s opens the cache", async (_, env) => {
    const checkout = await Checkout.small();
    // The daemon is older than the variables.
    await checkout.offlink("start");
    expect((await checkout.linkApp(env())).stderr).toBe("");
    const second = await checkout.linkCold(env());
    expect(second.targets[0]?.isDownloaded).toBe(true);
  });

  test("are in no message, log or cache entry when they are refused or misspelt", async () => {
    const checkout = await Checkout.small();
    const secret = "hunter2";
    const cases: [Record<string, string>, number, RegExp][] = [
      [{ ...writer("bearer"), OFFLINK_REMOTE_TOKEN: secret }, 0, /warning: .* status 401; check the credentials\n$/],
      [{ OFFLINK_REMOTE_CACHE: `${basic(nginx.http, `ci:${secret}`)}?key=${secret}` }, 0, /status 401/],
      [{ OFFLINK_REMOTE_CACHE: basic(nginx.https, `ci:${secret}`) }, 0, /warning: .* self-signed certificate\n$/],
      [{ OFFLINK_REMOTE_CACHE: basic(nginx.http, `localhost:1/${secret}`) }, 1, /error: .* percent-encoded/],
      [{ OFFLINK_REMOTE_CACHE: `${nginx.http}/open|bearer-token=${secret}` }, 1, /goes in OFFLINK_REMOTE_TOKEN/],
      [{ OFFLINK_REMOTE_CACHE: secret }, 1, /OFFLINK_REMOTE_CACHE: expected http/],
      [{ ...reader(), OFFLINK_REMOTE_TOKEN: `${secret}\nx` }, 1, /OFFLINK_REMOTE_TOKEN: expected/],
    ];
    for (const [index, [env, status, message]] of cases.entries()) {
      // Each gets an image of its own to look up.
      const result = await checkout.tryLink({ env: { ...env, LD_RUN_PATH: `/${index}` } }, ...checkout.linkArguments());
      expect([result.status, result.stderr]).toEqual([status, expect.stringMatching(message)]);
      expect(result.stderr + (await checkout.offlink("explain --json")).stdout).not.toContain(secret);
    }
    const { log } = JSON.parse(await checkout.run([OFFLINK], "status --json"));
    expect(fs.readFileSync(log, "utf8")).toContain("status 401");
    for (const file of [log, ...checkout.cacheFiles()]) expect(fs.readFileSync(file, "latin1")).not.toContain(secret);
    expect(nginx.entries()).toEqual([]);
  });
});

test("a server that takes no PUT is reported once, and is still read", async () => {
  const checkout = await Checkout.of(22, sources("hip"), HIP);
  const { stderr } = await checkout.linkApp(writer("readonly"));
  const all = stderr + (await checkout.offlink("stop")).stderr;
  expect(all).toMatch(
    /^offlink: warning: cannot store results in the shared cache at \S+: it answered with status 403.*\n$/,
  );
});

test("damaged entries are compiled again, and a writer replaces them", async () => {
  const checkout = await Checkout.of(22, sources("hip"), HIP);
  const { bytes } = await checkout.linkCold(writer());
  const good = nginx.entries().map((path) => fs.readFileSync(path));
  const damages = [
    (entry: Buffer) => entry.subarray(0, entry.length >> 1),
    (entry: Buffer) => Buffer.from(entry).fill(entry.readUInt8(100) ^ 1, 100, 101),
    (_: Buffer, index: number) => good[(index + 1) % good.length] ?? "",
    () => "",
  ];
  for (const [index, path] of nginx.entries().entries())
    fs.writeFileSync(path, damages[index % damages.length]?.(good[index] as Buffer, index) ?? "");

  const healing = await checkout.linkCold(writer());
  expect(healing.stderr).toBe(`offlink: warning: ignoring damaged entries in the shared cache at ${nginx.http}\n`);
  expect(healing.bytes).toBe(bytes);
  expect(nginx.entries().every((path, index) => good[index]?.equals(fs.readFileSync(path)))).toBe(true);
});
