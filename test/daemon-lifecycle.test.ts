import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { projectRoot } from "../scripts/toolchains.js";
import {
  childrenOf,
  codeGeneratorsOf,
  compileProgram,
  GatedLinker,
  isAlive,
  LANGUAGE,
  linkLine,
  NO_DAEMON,
  nicenessOf,
  serversOf,
  setFactor,
  startDaemon,
  statusOf,
  until,
  wrapperArguments,
} from "./support/daemon.js";
import { BINDIR, OFFLINK, Project, words } from "./support/project.js";

describe("starting and stopping", () => {
  test("the first link starts a daemon, later ones use it, and stop ends it", async () => {
    const project = await compileProgram(new Project());
    expect(await project.offlink("status")).toMatchObject({
      status: 1,
      stdout: expect.stringContaining("not running"),
    });
    expect(await project.run([OFFLINK], "bindir")).toBe(`${BINDIR}\n`);
    expect(fs.readdirSync(BINDIR)).toEqual(["clang-linker-wrapper"]);
    await project.run([OFFLINK], "cache stats");
    expect(serversOf(project)).toEqual([]);

    await project.runWith({}, ["clang++", "-B", BINDIR], ...linkLine());
    const { pid, socket } = await statusOf(project);
    expect(serversOf(project)).toEqual([pid]);
    expect((await project.link(...linkLine())).targets).toMatchObject([{ isReused: true }]);
    expect((await startDaemon(project)).pid).toBe(pid);
    expect(await project.run([OFFLINK], "status")).toContain(`running as process ${pid}`);

    const generators = childrenOf(pid);
    expect(await project.run([OFFLINK], "stop")).toBe("The daemon has stopped.\n");
    await until("all have ended", () => ![pid, ...generators].some(isAlive));
    expect(fs.readdirSync(dirname(socket))).toEqual([]);
    expect(await project.run([OFFLINK], "stop")).toBe("The daemon is not running.\n");
  });

  test("`offlink link` takes the wrapper's arguments", async () => {
    const project = await compileProgram(new Project());
    await project.run([OFFLINK, "link"], await wrapperArguments(project, ...linkLine()));
    expect((await project.explain("app")).outcome).toBe("linked");
    expect(await project.run("./app")).toBe("3 4");
  });

  test("stop lets a link finish", async () => {
    const project = await compileProgram(new Project());
    const linker = new GatedLinker(project);
    linker.shut();
    const link = project.tryLink({}, ...linkLine("app", linker.flag));
    await linker.reached();
    const { pid, socket } = await statusOf(project);
    const stop = project.offlink("stop");
    await until("the daemon takes no more clients", () => !fs.existsSync(socket));
    expect(isAlive(pid)).toBe(true);
    linker.open();
    expect([(await link).status, (await stop).status]).toEqual([0, 0]);
    expect(await project.run("./app")).toBe("3 4");
  });

  test("an idle daemon lets its code generators go and then exits, however often it is asked for its status", async () => {
    const project = await compileProgram(new Project());
    const linker = new GatedLinker(project);
    linker.shut();
    const link = project.tryLink({ env: { OFFLINK_IDLE_SECONDS: "2" } }, ...linkLine("app", linker.flag));
    await linker.reached();
    const { pid, socket } = await statusOf(project);
    expect(codeGeneratorsOf(pid)).not.toEqual([]);
    await until(
      "the daemon has been busy for longer than that",
      async () => (await statusOf(project)).uptimeSeconds > 3,
    );
    linker.open();
    expect((await link).status).toBe(0);
    await until("it exits", async () => !(await statusOf(project)).running && !isAlive(pid));
    expect(fs.readdirSync(dirname(socket))).toEqual([]);
  });

  test("code generators go while a watched folder keeps the daemon", async () => {
    const project = await compileProgram(new Project());
    await project.runWith({ env: { OFFLINK_IDLE_SECONDS: "2" } }, [OFFLINK], "watch .");
    const { pid } = await statusOf(project);
    await project.link(...linkLine());
    await until("it has no children", () => childrenOf(pid).length === 0);
    expect(isAlive(pid)).toBe(true);
  });

  test("a killed daemon's socket is replaced", async () => {
    const project = new Project();
    const { pid, socket } = await startDaemon(project);
    process.kill(pid, "SIGKILL");
    await until("it is dead", () => !isAlive(pid));
    expect(fs.existsSync(socket)).toBe(true);
    expect((await statusOf(project)).running).toBe(false);
    expect((await startDaemon(project)).pid).not.toBe(pid);
  });

  test("a daemon whose folder was cleaned leaves its successor's socket alone", async () => {
    const project = new Project();
    const first = await startDaemon(project);
    fs.rmSync(dirname(first.socket), { recursive: true });
    const second = await startDaemon(project);
    process.kill(first.pid, "SIGTERM");
    await until("the first has ended", () => !isAlive(first.pid));
    expect((await statusOf(project)).pid).toBe(second.pid);
  });

  test("a daemon from a niced or limited client makes way for the first normal one, and never the reverse", async () => {
    const project = new Project();
    const startUnder = async (prefix: string) =>
      JSON.parse(await project.run(["sh", "-c", `${prefix} "$0" start --json`, OFFLINK])).pid;
    const prefixes = ["ulimit -t 500;", "ulimit -f 100000;", ...(nicenessOf(process.pid) < 19 ? ["nice -n 1"] : [])];
    for (const prefix of prefixes) {
      const limited = await startUnder(prefix);
      const normal = await startUnder("");
      expect(normal, prefix).not.toBe(limited);
      expect(nicenessOf(normal)).toBe(nicenessOf(process.pid));
      await until("the first has ended", () => !isAlive(limited));
      expect(await startUnder(prefix)).toBe(normal);
      await project.offlink("stop");
    }
  });
});

describe("without a daemon", () => {
  test("OFFLINK_DAEMON=0 gives the same bytes, shares the cache and leaves nothing running", async () => {
    const project = await compileProgram(new Project());
    await project.linkWith(NO_DAEMON, ...linkLine());
    const bytes = project.read("app");
    expect(serversOf(project)).toEqual([]);
    expect((await project.try(NO_DAEMON, [OFFLINK], "start")).stderr).toContain("OFFLINK_DAEMON=0 forbids a daemon");
    expect((await project.link(...linkLine())).targets).toMatchObject([{ isReused: true }]);

    await project.run([OFFLINK], "cache clear");
    expect((await project.link(...linkLine())).targets).toMatchObject([{ isReused: false }]);
    expect(project.read("app").equals(bytes)).toBe(true);
    expect(project.leftovers()).toEqual([]);
  });

  test("a child does the link where the lock cannot be had", async () => {
    const project = await compileProgram(new Project());
    const { socket } = await startDaemon(project);
    await project.offlink("stop");
    fs.mkdirSync(socket.replace(/sock$/, "lock"));
    await project.link(...linkLine());
    expect(await project.run("./app")).toBe("3 4");
    expect(serversOf(project)).toEqual([]);
    expect(await project.offlink("start")).toMatchObject({
      status: 2,
      stderr: expect.stringContaining("cannot start a daemon"),
    });
  });
});

describe("what the daemon inherits", () => {
  test("it holds none of the build's descriptors, nor its folder or variables", async () => {
    const project = new Project();
    // `cat` ends only when every holder of the pipe has closed it.
    const script = '"$0" start --json 3>&1 7>&1 40>&1 200>&1 2>&1 | cat';
    const { stdout } = await project.runWith({ env: { API_TOKEN: "hunter2" } }, ["bash", "-c", script, OFFLINK]);
    const { pid } = JSON.parse(stdout);
    expect(fs.readlinkSync(`/proc/${pid}/cwd`)).toBe("/");
    expect(fs.readFileSync(`/proc/${pid}/environ`, "utf8")).not.toContain("hunter2");
  });

  test("each request has its own umask and variables", async () => {
    const project = await compileProgram(new Project());
    await project.runWith({ env: { OFFLINK_LTO: "whole" } }, ["sh", "-c", 'umask 077; "$0" start', OFFLINK]);
    const { targets } = await project.link(...linkLine());
    expect(targets).toMatchObject([{ mode: "partitioned" }]);
    for (const [umask, mode] of [
      ["022", 0o644],
      ["027", 0o640],
    ] as const) {
      await project.run(["sh", "-c", `umask ${umask}; "$0" extract app -o image`, OFFLINK]);
      expect(fs.statSync(project.path("image")).mode & 0o777).toBe(mode);
    }
  });

  test("each request has its own terminal, and the host linker has it too", async () => {
    const project = await compileProgram(new Project());
    const line = `clang++ -B '${BINDIR}' ${words(linkLine("app", "-Wl,--bad-option")).join(" ")}`;
    const env = { TERM: "xterm" };
    const onTerminal = await project.try({ env }, ["script", "-qec", line, "/dev/null"]);
    const onPipe = await project.try({ env }, ["sh", "-c", line]);
    expect([onTerminal.stdout.includes("\x1b[0;31merror"), onPipe.stderr.includes("\x1b")]).toEqual([true, false]);
  });

  test("a path that is not UTF-8 keeps its bytes", async () => {
    const project = await compileProgram(new Project());
    const line = `clang++ -B '${BINDIR}' ${words(LANGUAGE.link).join(" ")} main.o g.o`;
    const script = `name=$(printf 'f\\377'); mv f.o "$name.o"; ${line} "$name.o" -o "$name"; "./$name"`;
    expect(await project.run(["sh", "-ec", script])).toBe("3 4");
    expect(JSON.parse(await project.run([OFFLINK], "explain --json")).reason).toContain("not UTF-8");
  });

  test("so does the name of a thin archive's member", async () => {
    const project = await compileProgram(new Project());
    await project.run(["sh", "-ec", `name=$(printf 'f\\377.o'); mv f.o "$name"; llvm-ar rcT thin.a "$name"`]);
    await project.run(["clang++", "-B", BINDIR], ...LANGUAGE.link, "main.o g.o thin.a -o app");
    expect((await project.explain("app")).reason).toContain("not UTF-8");
    expect((await project.offlink("images thin.a")).stderr).toMatch(/^offlink: error: thin\.a\(.*not UTF-8\n$/);
  });

  test("an idle time that is no number of seconds is named", async () => {
    const project = await compileProgram(new Project());
    const { status, stderr } = await project.tryLink({ env: { OFFLINK_IDLE_SECONDS: "10m" } }, ...linkLine());
    expect(status).not.toBe(0);
    expect(stderr).toContain("OFFLINK_IDLE_SECONDS: expected a positive number of seconds");
  });

  test("it remembers its Node, so PATH need not hold one", async () => {
    const project = new Project();
    expect((await startDaemon(project, { env: { PATH: "/nonexistent" } })).running).toBe(true);
  });
});

describe("one daemon for each cache folder, batch job and build", () => {
  test("another cache folder or job gets another, and another spelling the same", async () => {
    const project = new Project();
    const { pid } = await startDaemon(project);
    fs.symlinkSync(project.home, project.path("link"));
    for (const spelling of ["../cache/", "link/cache"])
      expect((await statusOf(project, { env: { OFFLINK_CACHE_DIR: spelling } })).pid).toBe(pid);
    for (const env of [{ OFFLINK_CACHE_DIR: join(project.home, "other") }, { SLURM_JOB_ID: "7" }])
      expect((await statusOf(project, { env })).running).toBe(false);
  });

  test("two versions of offlink link side by side on one cache folder", async () => {
    const project = await compileProgram(new Project());
    const other = join(project.home, "other-version");
    for (const part of ["bin", "libexec", "dist/client", "dist/daemon", "package.json", "build/stamp"])
      fs.cpSync(join(projectRoot, part), join(other, part), { recursive: true, verbatimSymlinks: true });
    for (const part of ["node_modules", "build/Release"]) fs.symlinkSync(join(projectRoot, part), join(other, part));
    fs.writeFileSync(`${other}/build/stamp`, `another build\n${process.execPath}\n`);
    try {
      await project.link(...linkLine("ours"));
      const pid = await project.daemonPid();
      await setFactor(project, "f", 5);
      await Promise.all([
        project.link(...linkLine("ours")),
        project.run(["clang++", "-B", `${other}/libexec`], ...linkLine("theirs")),
      ]);
      const theirs = JSON.parse(await project.run([`${other}/bin/offlink`], "explain --json"));
      expect(theirs).toMatchObject({ outcome: "linked", targets: [{ isReused: false, changedInputs: null }] });
      expect(project.read("theirs").equals(project.read("ours"))).toBe(true);
      expect(serversOf(project)).toHaveLength(2);
      await project.run([`${other}/bin/offlink`], "stop");
      expect(await project.daemonPid()).toBe(pid);
    } finally {
      await project.try({}, [`${other}/bin/offlink`], "stop");
    }
  });
});
