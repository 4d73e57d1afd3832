/** Other users, other namespaces, and folders that cannot be written. */

import { spawn, spawnSync } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { compileProgram, linkLine, serversOf, setFactor, startDaemon, statusOf, until } from "./support/daemon.js";
import { BINDIR, OFFLINK, Project, type RunOptions, words } from "./support/project.js";

const NOBODY = 65534;
const lacksNamespaces = spawnSync("unshare", ["-Urm", "true"]).status !== 0 && !process.env.CI;
const lacksRoot = process.geteuid() !== 0 && !process.env.CI;

const LINK = `clang++ -B "$BINDIR" ${words(linkLine()).join(" ")}`;

/** Runs shell commands in namespaces of their own, and stops the daemon that they start. */
async function inNamespace(project: Project, flags: string, script: string, { env }: RunOptions = {}): Promise<string> {
  const whole = `trap '"$OFFLINK" stop > /dev/null' EXIT; ${script}`;
  const { stdout, stderr } = await project.runWith({ env: { OFFLINK, BINDIR, ...env } }, "unshare", flags, [
    "sh",
    "-ec",
    whole,
  ]);
  expect(stderr).toBe("");
  return stdout;
}

describe.skipIf(lacksNamespaces)("in another mount namespace", () => {
  test("a client links the files that it sees, and not those that the daemon sees", async () => {
    const project = await compileProgram(new Project());
    await project.link(...linkLine());
    const pid = await project.daemonPid();
    const other = await compileProgram(new Project());
    await setFactor(other, "f", 5);
    const script = `mount --bind ${other.path("f.o")} f.o; ${LINK}; ./app`;
    expect(await inNamespace(project, "-Urm", script)).toBe("6 4");
    expect(await project.daemonPid()).toBe(pid);
  });

  test("a working folder that has been mounted over is still the one that counts", async () => {
    const project = await compileProgram(new Project());
    const script = `mount -t tmpfs none "$PWD"; ${LINK}; ./app`;
    expect(await inNamespace(project, "-Urm", script)).toBe("3 4");
  });

  test.each([
    ["full", 'mount -t tmpfs -o size=4k none "$OFFLINK_CACHE_DIR"; echo > "$OFFLINK_CACHE_DIR/ballast"'],
    ["read-only", 'mount -t tmpfs -o ro none "$OFFLINK_CACHE_DIR"'],
  ])("a %s cache disk costs nothing but the reuse", async (_, mount) => {
    const project = await compileProgram(new Project());
    fs.mkdirSync(project.cache);
    const script = `${mount}; ${LINK}; ./app > printed; find "$OFFLINK_CACHE_DIR" -name '*.tmp'; "$OFFLINK" cache stats --json`;
    const stats = JSON.parse(await inNamespace(project, "-Urm", script));
    expect(stats).toMatchObject({ entries: 0, links: { linked: 1 } });
    expect(stats.failedWrites).toBeGreaterThan(0);
    expect([project.read("printed").toString(), project.leftovers()]).toEqual(["3 4", []]);
  });

  test("with no home and no private runtime folder, a child links and nothing stays", async () => {
    const project = await compileProgram(new Project());
    // Under a made-up user ID, so that the last resort in /tmp is this test's own.
    const uid = randomInt(1 << 20, 1 << 30);
    const [lastResort, runtime] = [`/tmp/offlink-${uid}`, join(project.home, "run/offlink")];
    fs.mkdirSync(lastResort);
    onTestFinished(() => fs.rmSync(lastResort, { recursive: true }));
    fs.chmodSync(lastResort, 0o777);
    fs.symlinkSync(project.temporaries, runtime);
    for (const HOME of [undefined, "/proc/nowhere"]) {
      const script = `${LINK}; ./app; "$OFFLINK" status || true`;
      expect(
        await inNamespace(project, `--map-user=${uid}`, script, { env: { HOME, OFFLINK_CACHE_DIR: undefined } }),
      ).toMatch(/^3 4The daemon is not running/);
    }
    expect([fs.readdirSync(lastResort), project.leftovers()]).toEqual([[], []]);

    fs.chmodSync(lastResort, 0o700);
    const tooLong = project.path("x".repeat(100));
    fs.mkdirSync(tooLong);
    const started = await inNamespace(project, `--map-user=${uid}`, '"$OFFLINK" start --json', {
      env: { XDG_RUNTIME_DIR: tooLong },
    });
    expect(dirname(JSON.parse(started).socket)).toBe(lastResort);
  });
});

describe("another user", () => {
  test("can open neither the socket, its folder, the log nor the cache, whatever the umask", async () => {
    const project = await compileProgram(new Project());
    await project.runWith({ env: { BINDIR } }, ["sh", "-c", `umask 0; ${LINK}`]);
    await project.explain("app");
    const { socket, log } = await statusOf(project);
    for (const path of [socket, dirname(socket), log, project.cache, ...project.cacheFiles()])
      expect(fs.statSync(path).mode & 0o077, path).toBe(0);
  });

  /** Runs a script as nobody, in a folder that has been opened up for it. */
  function asNobody(socket: string, script: string) {
    fs.chmodSync(dirname(socket), 0o777);
    const prelude = `process.setuid(${NOBODY}); const net = require("net"), path = "./" + require("path").basename(process.argv[1]);`;
    const child = spawn(process.execPath, ["-e", prelude + script, socket], { cwd: dirname(socket) });
    onTestFinished(() => void child.kill());
    let output = "";
    child.stdout.on("data", (data) => {
      output += data;
    });
    return { child, output: () => output };
  }

  test.skipIf(lacksRoot)("gets no answer even from a socket that has been opened up", async () => {
    const project = new Project();
    const { socket } = await startDaemon(project);
    fs.chmodSync(socket, 0o777);
    // One of our own users would be told that this is malformed.
    const { child, output } = asNobody(
      socket,
      'net.connect(path, () => console.log("connected")).on("data", console.log).on("error", () => {}).write(Buffer.alloc(4))',
    );
    await once(child, "close");
    fs.chmodSync(dirname(socket), 0o700);
    expect(output()).toBe("connected\n");
  });

  test.skipIf(lacksRoot)("is sent nothing through a socket planted in our place", async () => {
    const project = await compileProgram(new Project());
    const { socket } = await startDaemon(project);
    await project.offlink("stop");
    const { output } = asNobody(
      socket,
      'net.createServer((peer) => peer.on("data", console.log).on("close", () => console.log("closed"))).listen(path, () => console.log("ready"))',
    );
    await until("it listens", output);
    fs.chmodSync(dirname(socket), 0o700);
    await project.link(...linkLine());
    await until("it has been tried", () => output().includes("closed"));
    expect(output()).toMatch(/^ready\n(closed\n)+$/);
    expect(serversOf(project)).toHaveLength(1);
  });
});

test("no variable's value reaches the log or the cache", async () => {
  const project = await compileProgram(new Project());
  const canary = (name: string): string => {
    fs.mkdirSync(join(project.home, `canary-${name}`));
    return join(project.home, `canary-${name}`);
  };
  Object.assign(project.env, {
    API_TOKEN: "canary-secret",
    TMPDIR: canary("tmp"),
    LD_RUN_PATH: canary("run"),
    OFFLINK_WATCH: "eager",
  });
  for (const name of ["PATH", "LIBRARY_PATH", "LD_LIBRARY_PATH", "COMPILER_PATH"])
    project.env[name] = [canary(name), project.env[name]].filter(Boolean).join(":");
  // What a tool has answered is stored only once the folders that it searched have settled.
  await until("they are old enough", () => Date.now() - fs.statSync(project.env.COMPILER_PATH).ctimeMs > 2_100);
  await project.link(...linkLine());
  await project.linkWith({ env: { OFFLINK_LTO: "whole" } }, ...linkLine("whole"));
  for (const name of ["OFFLINK_JOBS", "OFFLINK_LLVM"])
    expect((await project.tryLink({ env: { [name]: "canary-wrong" } }, ...linkLine(name))).stderr).toContain(name);
  const { log } = await statusOf(project);
  fs.appendFileSync(log, "kept\n");
  await project.offlink("stop");

  const leaksOf = (paths: string[], pattern: RegExp) =>
    paths.flatMap((path) => fs.readFileSync(path, "latin1").match(pattern) ?? []);
  expect(leaksOf([log, `${project.cache}/stats`, ...project.cacheFiles()], /canary-\w+/g)).toEqual([]);
  expect(leaksOf([log.replace(/log$/, "links")], /canary-(secret|tmp)/g)).toEqual([]);
});
