import * as fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import {
  childrenOf,
  codeGeneratorsOf,
  compileProgram,
  equalsColdLink,
  freezeCodeGenerators,
  GatedLinker,
  isAlive,
  linkLine,
  NO_DAEMON,
  serversOf,
  setFactor,
  signalIfAlive,
  startDaemon,
  statusOf,
  until,
} from "./support/daemon.js";
import { BINDIR, OFFLINK, Project } from "./support/project.js";

/** Starts a link whose code generators stand still, and resolves once it has got as far as them. */
async function stuckLink(project: Project, output = "app") {
  await project.link(...linkLine("warm-up"));
  await setFactor(project, "f", 5);
  const daemon = await project.daemonPid();
  const frozen = freezeCodeGenerators(daemon);
  const link = project.start({}, ["clang++", "-B", BINDIR], ...linkLine(output));
  await until("the link has begun", async () => (await statusOf(project)).activeCommands === 1);
  await sleep(500);
  return { ...link, daemon, frozen };
}

async function expectRightLink(project: Project, result: Promise<object>, printed = "6 4"): Promise<void> {
  expect(await result).toMatchObject({ status: 0, stderr: "" });
  expect((await project.explain("app")).targets).toMatchObject([{ mode: "partitioned" }]);
  expect(await project.run("./app")).toBe(printed);
  expect(await equalsColdLink(project)).toBe(true);
  expect(project.leftovers()).toEqual([]);
}

describe("a process is killed", () => {
  test("the daemon, during the device link", async () => {
    const project = await compileProgram(new Project());
    const { result, daemon, frozen } = await stuckLink(project);
    process.kill(daemon, "SIGKILL");
    await expectRightLink(project, result);
    expect(frozen.filter(isAlive)).toEqual([]);
  });

  test("the daemon, during the host link", async () => {
    const project = await compileProgram(new Project());
    const linker = new GatedLinker(project);
    linker.shut();
    const result = project.tryLink({}, ...linkLine("app", linker.flag));
    await linker.reached();
    process.kill(await project.daemonPid(), "SIGKILL");
    linker.open();
    await expectRightLink(project, result, "3 4");
  });

  test("a code generator, at work or between jobs", async () => {
    const project = await compileProgram(new Project());
    const { result, daemon, frozen } = await stuckLink(project);
    for (const pid of frozen) process.kill(pid, "SIGKILL");
    await expectRightLink(project, result);
    for (const pid of codeGeneratorsOf(daemon)) process.kill(pid, "SIGKILL");
    await setFactor(project, "g", 7);
    await expectRightLink(project, project.tryLink({}, ...linkLine()), "6 8");
    expect(await project.daemonPid()).toBe(daemon);
  });

  test("the host linker, whose death is the link's own error", async () => {
    const project = await compileProgram(new Project());
    const linker = new GatedLinker(project);
    linker.shut();
    const result = project.tryLink({}, ...linkLine("app", linker.flag));
    process.kill(await linker.reached(), "SIGKILL");
    expect(await result).toMatchObject({ status: 1, stderr: expect.stringContaining("ld.lld was killed by signal 9") });
    expect([project.exists("app"), project.leftovers()]).toEqual([false, []]);
  });
});

test("a daemon that stays silent costs one wait, is replaced, and leaves when it wakes", async () => {
  const project = await compileProgram(new Project());
  const { pid } = await startDaemon(project);
  process.kill(pid, "SIGSTOP");
  try {
    await expectRightLink(project, project.tryLink({}, ...linkLine()), "3 4");
    expect([null, pid]).not.toContain(await project.daemonPid());
  } finally {
    process.kill(pid, "SIGCONT");
  }
  await until("the first has left", () => !isAlive(pid));
  expect((await statusOf(project)).running).toBe(true);
});

describe("Ctrl-C", () => {
  test("stops the device work, and leaves no output and no temporaries", async () => {
    const project = await compileProgram(new Project());
    const { child, result, daemon, frozen } = await stuckLink(project);
    process.kill(-child.pid, "SIGINT");
    expect((await result).signal).toBe("SIGINT");
    await until("the work stops", async () => !frozen.every(isAlive) && (await statusOf(project)).activeCommands === 0);
    expect([project.exists("app"), project.leftovers(), await project.daemonPid()]).toEqual([false, [], daemon]);
  });

  test("takes nothing from another link that waits for the same work", async () => {
    const project = await compileProgram(new Project());
    const { child, frozen } = await stuckLink(project, "cancelled");
    const other = project.tryLink({}, ...linkLine());
    await until("both have begun", async () => (await statusOf(project)).activeCommands === 2);
    process.kill(-child.pid, "SIGINT");
    await until("the first one's work stops", () => !frozen.every(isAlive));
    for (const pid of frozen) signalIfAlive(pid, "SIGCONT");
    await expectRightLink(project, other);
  });

  test("gives make's tokens back", async () => {
    const project = await compileProgram(new Project());
    await project.link(...linkLine());
    await Promise.all([setFactor(project, "f", 5), setFactor(project, "g", 7)]);
    freezeCodeGenerators(await project.daemonPid());
    await project.run("mkfifo tokens");
    const pipe = fs.openSync(project.path("tokens"), fs.constants.O_RDWR | fs.constants.O_NONBLOCK);
    const peek = (): string => {
      const bytes = Buffer.alloc(8);
      try {
        return bytes.toString("latin1", 0, fs.writeSync(pipe, bytes, 0, fs.readSync(pipe, bytes)));
      } catch {
        return "";
      }
    };
    fs.writeSync(pipe, "x");
    const env = { OFFLINK_JOBS: "2", MAKEFLAGS: `-j2 --jobserver-auth=fifo:${project.path("tokens")}` };
    const { child, result } = project.start(
      { env },
      ["clang++", "-B", BINDIR],
      ...linkLine("app", "--offload-jobs=jobserver"),
    );
    await until("the token is taken", () => peek() === "");
    process.kill(-child.pid, "SIGINT");
    await result;
    expect(peek()).toBe("x");
    fs.closeSync(pipe);
  });

  test("ends the child of OFFLINK_DAEMON=0 and all that it started", async () => {
    const project = await compileProgram(new Project());
    const linker = new GatedLinker(project);
    linker.shut();
    const { child } = project.start(NO_DAEMON, ["clang++", "-B", BINDIR], ...linkLine("app", linker.flag));
    const started = [await linker.reached(), ...serversOf(project).flatMap((pid) => [pid, ...childrenOf(pid)])];
    process.kill(-child.pid, "SIGINT");
    await until("all have ended", () => !started.some(isAlive));
    expect([project.exists("app"), project.leftovers()]).toEqual([false, []]);
  });
});

describe("an input is rewritten during the link", () => {
  test("while its device code is compiled", async () => {
    const project = await compileProgram(new Project());
    const { result, frozen } = await stuckLink(project);
    await setFactor(project, "f", 8);
    for (const pid of frozen) process.kill(pid, "SIGCONT");
    await expectRightLink(project, result, "9 4");
  });

  test("just before the host linker reads it", async () => {
    const project = await compileProgram(new Project());
    const linker = new GatedLinker(project);
    linker.shut();
    const result = project.tryLink({}, ...linkLine("app", linker.flag));
    await linker.reached();
    await setFactor(project, "f", 5);
    linker.open();
    await expectRightLink(project, result);
  });

  test("is cut short, which is the link's own error", async () => {
    const project = await compileProgram(new Project());
    const { result, frozen } = await stuckLink(project);
    fs.truncateSync(project.path("f.o"), 300);
    for (const pid of frozen) process.kill(pid, "SIGCONT");
    expect(await result).toMatchObject({ status: 1, stderr: expect.stringContaining("f.o") });
    expect([project.exists("app"), project.leftovers()]).toEqual([false, []]);
  });
});

test("64 clients start at once, with different folders, variables and toolchains", async () => {
  const home = await compileProgram(new Project(22));
  const older = await compileProgram(new Project(19));
  await setFactor(older, "f", 5);
  const shared = { OFFLINK_CACHE_DIR: home.cache, XDG_RUNTIME_DIR: home.env.XDG_RUNTIME_DIR };
  const clients = Array.from({ length: 64 }, (_, index) => {
    const project = index % 2 ? older : home;
    const mode = index % 4 < 2 ? "partition" : "whole";
    project.write(Object.fromEntries(["main.o", "f.o", "g.o"].map((name) => [`${index}/${name}`, project.read(name)])));
    const options = {
      cwd: project.path(`${index}`),
      env: { ...shared, OFFLINK_LTO: mode, OFFLINK_JOBS: `${1 + (index % 3)}` },
    };
    return { project, options, output: `${index}/app` };
  });
  const results = await Promise.all(clients.map(({ project, options }) => project.tryLink(options, ...linkLine())));

  expect(results).toMatchObject(clients.map(() => ({ status: 0, stderr: "" })));
  expect(serversOf(home)).toHaveLength(1);
  for (const [index, { project, output }] of clients.entries()) {
    if (index < 4) expect(await project.run(`./${output}`)).toBe(project === older ? "6 4" : "3 4");
    else expect(project.read(output).equals(project.read(`${index % 4}/app`)), output).toBe(true);
  }
  expect(JSON.parse(await home.run([OFFLINK], "cache stats --json"))).toMatchObject({
    links: { linked: 64 },
    images: { hits: 60, misses: 4 },
    wholeProgram: { "OFFLINK_LTO=whole is set": 32 },
  });
  expect([...home.leftovers(), ...older.leftovers()]).toEqual([]);
});

test("OFFLINK_JOBS and OFFLINK_MAX_MEMORY hold across clients", async () => {
  const project = await compileProgram(new Project());
  // Notes each device link that finds another at work.
  const script = `#!/bin/sh
case "$*" in *partitions.a*) echo >> runs; mkdir turn || echo >> overlaps; sleep 0.3; rmdir turn;; esac 2> /dev/null
exec '${project.llvm}/bin/ld.lld' "$@"`;
  project.write({ "bin/ld.lld": script });
  fs.chmodSync(project.path("bin/ld.lld"), 0o755);
  for (const [round, env] of [{ OFFLINK_JOBS: "1" }, { OFFLINK_JOBS: "8", OFFLINK_MAX_MEMORY: "60M" }].entries()) {
    const flags = (index: number) =>
      `--ld-path=${project.path("bin/ld.lld")} -Xoffload-linker -rpath=/${round}/${index}`;
    await Promise.all([0, 1, 2].map((index) => project.linkWith({ env }, ...linkLine(`app${index}`, flags(index)))));
  }
  expect([project.read("runs").length, project.exists("overlaps")]).toEqual([6, false]);
});
