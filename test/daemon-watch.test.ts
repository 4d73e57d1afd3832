import * as fs from "node:fs";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { LoadMeter } from "../dist/daemon/system/cores.js";
import { idleChildren } from "../dist/daemon/system/idle-children.js";
import { startChild } from "../dist/daemon/system/processes.js";
import {
  codeGeneratorsOf,
  compileProgram,
  cpuMsOf,
  equalsColdLink,
  isAlive,
  LANGUAGE,
  linkLine,
  setFactor,
  signalIfAlive,
  startDaemon,
  statusOf,
  until,
} from "./support/daemon.js";
import { OFFLINK, Project } from "./support/project.js";

const watchOf = async (project: Project) => (await statusOf(project)).watch;

/** `eager`, since a machine that runs tests has no core to spare. */
async function watchedProject(...extra: string[]): Promise<Project> {
  const project = await compileProgram(new Project());
  project.env.OFFLINK_WATCH = "eager";
  await project.link(...linkLine("app", ...extra));
  await until("the link is watched", async () => (await watchOf(project)).links.length === 1);
  return project;
}

/** Resolves once `change` has led to a guess, and the guess has ended. */
async function workedAhead(project: Project, change: () => unknown): Promise<void> {
  const before = (await watchOf(project))?.partitionsCompiledAhead ?? 0;
  await change();
  await until("the daemon has worked ahead", async () => {
    const { state, partitionsCompiledAhead } = await watchOf(project);
    return state === "idle" && partitionsCompiledAhead > before;
  });
}

/** Those that compile ahead do. */
const hasOwnSession = (pid: number) => fs.readFileSync(`/proc/${pid}/stat`, "utf8").split(" ")[5] === `${pid}`;

/** Holds a guess in the middle of a job. */
async function stuckGuess(project: Project): Promise<number[]> {
  await workedAhead(project, () => setFactor(project, "f", 5));
  const frozen = codeGeneratorsOf(await project.daemonPid()).filter(hasOwnSession);
  for (const pid of frozen) process.kill(pid, "SIGSTOP");
  await setFactor(project, "f", 6);
  await until("a guess has begun", async () => (await watchOf(project)).state === "compiling");
  await sleep(300);
  return frozen;
}

describe("working ahead", () => {
  test("a link finds the partitions of recompiled objects ready, and gives a cold link's bytes", async () => {
    const project = await watchedProject();
    const before = project.read("app");
    await workedAhead(project, () => setFactor(project, "f", 5));
    await workedAhead(project, () => setFactor(project, "g", 7));
    expect(project.read("app").equals(before)).toBe(true);

    expect((await project.link(...linkLine())).targets).toMatchObject([{ isReused: false, recompiled: [] }]);
    expect(await project.run("./app")).toBe("6 8");
    expect(await equalsColdLink(project)).toBe(true);
    expect(project.leftovers()).toEqual([]);
  });

  test("a link that follows its last object at once gives a cold link's bytes", async () => {
    const project = await watchedProject();
    for (const factor of [5, 6, 7]) {
      await setFactor(project, "f", factor);
      await project.link(...linkLine());
      expect(await project.run("./app")).toBe(`${factor + 1} 4`);
    }
    expect(await equalsColdLink(project)).toBe(true);
    expect(fs.readFileSync((await statusOf(project)).log, "utf8")).toBe("");
  });

  test("links are remembered across restarts, without their response files, and changes meanwhile are noticed", async () => {
    const project = await compileProgram(new Project());
    project.env.OFFLINK_WATCH = "eager";
    project.write({ "objects.rsp": "main.o f.o g.o" });
    await project.link(...LANGUAGE.link, "-fuse-ld=lld -Wl,@objects.rsp -o app");
    await project.offlink("stop");
    fs.rmSync(project.path("objects.rsp"));

    await setFactor(project, "f", 5);
    await workedAhead(project, () => startDaemon(project));
    await workedAhead(project, () => setFactor(project, "g", 7));
    expect((await project.link(...linkLine())).targets).toMatchObject([{ recompiled: [] }]);
  });

  test("the watch survives the build folder's removal", async () => {
    const project = await compileProgram(new Project());
    project.env.OFFLINK_WATCH = "eager";
    const install = () =>
      project.write(Object.fromEntries(["f.o", "g.o"].map((name) => [`build/src/${name}`, project.read(name)])));
    install();
    await project.link(...LANGUAGE.link, "-fuse-ld=lld main.o build/src/f.o build/src/g.o -o app");
    await until("the link is watched", async () => (await watchOf(project)).links.length === 1);
    fs.rmSync(project.path("build"), { recursive: true });
    await setFactor(project, "f", 5);
    await workedAhead(project, install);
  });

  test("a half-written object changes nothing", async () => {
    const project = await watchedProject();
    await setFactor(project, "f", 5);
    const whole = project.read("f.o");
    for (const share of [0, 0.3, 0.9]) {
      fs.writeFileSync(project.path("f.o"), whole.subarray(0, share * whole.length));
      await sleep(200);
    }
    fs.writeFileSync(project.path("f.o"), whole);
    await project.link(...linkLine());
    expect(await project.run("./app")).toBe("6 4");
    expect(fs.readFileSync((await statusOf(project)).log, "utf8")).toBe("");
  });

  test("a change that raises no event changes nothing", async () => {
    const project = await watchedProject();
    const other = await compileProgram(new Project());
    await setFactor(other, "f", 5);
    fs.linkSync(project.path("f.o"), other.path("alias.o"));
    fs.writeFileSync(other.path("alias.o"), other.read("f.o"));
    await project.link(...linkLine());
    expect(await project.run("./app")).toBe("6 4");
  });

  test("a link does not wait for a guess that gets no time", async () => {
    const project = await watchedProject();
    const frozen = await stuckGuess(project);
    const link = project.link(...linkLine());
    await until("the guess's process is killed", () => !frozen.every(isAlive));
    for (const pid of frozen) signalIfAlive(pid, "SIGCONT");
    await link;
    expect(await project.run("./app")).toBe("7 4");
  });

  test("the next daemon clears up after one that was killed during a guess", async () => {
    const project = await watchedProject();
    const frozen = await stuckGuess(project);
    const { pid, socket } = await statusOf(project);
    const temporaries = () => fs.readdirSync(dirname(socket)).filter((name) => name.endsWith(".tmp"));
    expect(temporaries()).toHaveLength(1);
    process.kill(pid, "SIGKILL");
    await until("all have ended", () => ![pid, ...frozen].some(isAlive));
    await startDaemon(project);
    await project.offlink("stop");
    expect([temporaries(), project.leftovers()]).toEqual([[], []]);
  });

  test("a link takes over work in flight, and does not repeat it", async () => {
    const project = await compileProgram(new Project());
    project.env.OFFLINK_WATCH = "eager";
    await project.link(...linkLine());
    const daemon = await project.daemonPid();
    await until("the link is watched", async () => (await watchOf(project)).links.length === 1);
    await workedAhead(project, () => setFactor(project, "g", 7));

    const steps = Array.from(
      { length: 400 },
      (_, step) => `v = (v ^ p[${step % 7}]) * ${2 * step + 3} + (v >> ${step % 5}); p[v & 7] = v;`,
    );
    project.write({
      "f.c": `int f(int v) { int p[8] = {0};\n#pragma omp target map(tofrom : v, p)\n{ ${steps.join("\n")} }\nreturn v; }`,
    });
    const spent = () => codeGeneratorsOf(daemon).reduce((sum, pid) => sum + cpuMsOf(pid), 0);
    const before = { spent: spent(), count: (await watchOf(project)).partitionsCompiledAhead };
    await project.compile(LANGUAGE.compile, "f.c");
    await until("the long kernel is being compiled", () => spent() > before.spent + 150);
    expect((await watchOf(project)).state).toBe("compiling");

    const { targets } = await project.link(...linkLine());
    expect(targets[0].recompiled.filter(({ kind }) => kind === "code")).toEqual([]);
    await until("the guess is counted", async () => (await watchOf(project)).partitionsCompiledAhead > before.count);
  });

  test("objects that clang made for one link, and links under OFFLINK_WATCH=0, are not watched", async () => {
    const project = await watchedProject();
    await project.link(...LANGUAGE.link, "-x c main.c f.c g.c -o direct");
    await project.linkWith({ env: { OFFLINK_WATCH: "0" } }, ...linkLine());
    await project.link(...linkLine("last"));
    await until(
      "the last alone is watched",
      async () => (await watchOf(project)).links.join() === project.path("last"),
    );
    await project.run([OFFLINK], "cache clear");
    expect((await watchOf(project)).links).toEqual([]);
  });
});

describe("idle priority", () => {
  test("a guess's process has the idle policy and a niced session of its own", async () => {
    const nothing = fs.openSync("/dev/null", "r+");
    const child = startChild(["/bin/sleep", "100"], { cwd: "/", env: {}, isIdle: true }, [nothing, nothing, nothing]);
    const stat = () => fs.readFileSync(`/proc/${child.pid}/stat`, "utf8").split(" ").map(Number);
    const sessionHas = (nice: number) => {
      const path = `/proc/${child.pid}/autogroup`;
      return until(
        `its session has nice ${nice}`,
        () => !fs.existsSync(path) || fs.readFileSync(path, "utf8").endsWith(`nice ${nice}\n`),
      );
    };
    try {
      expect({ session: stat()[5], policy: stat()[40] }).toEqual({ session: child.pid, policy: 5 });
      await sessionHas(19);
      idleChildren.hurry(true);
      await sessionHas(0);
    } finally {
      child.kill();
      fs.closeSync(nothing);
    }
  });

  /** Over one second, on four cores that were busy for the given hundredths of it. */
  function loadOf(busy: number[], { allowed = "0-3", runnable = 1, quota = "max 100000", usedSeconds = 0 } = {}) {
    let elapsed = 0;
    const read = (path: string) =>
      ({
        "/proc/stat": `cpu  0 0 0\n${busy.map((ticks, core) => `cpu${core} ${elapsed * ticks} 0 0 0\n`).join("")}procs_running ${runnable}\n`,
        "/proc/self/status": `Cpus_allowed_list:\t${allowed}\n`,
        "/proc/self/cgroup": "0::/job/step\n",
        "/sys/fs/cgroup/job/cpu.max": quota,
        "/sys/fs/cgroup/job/cpu.stat": `usage_usec ${elapsed * usedSeconds * 1e6}\n`,
      })[path];
    const meter = new LoadMeter(read, () => 1000 * elapsed);
    elapsed = 1;
    return meter.measure();
  }

  test("a core is spare only if it is unused, ours, and within the container's quota", () => {
    expect(loadOf([100, 0, 5, 0])).toEqual({ spareCores: 3, isOverloaded: false });
    expect(loadOf([100, 90, 95, 100], { runnable: 5 })).toEqual({ spareCores: 0, isOverloaded: false });
    expect(loadOf([100, 100, 100, 100], { runnable: 6 })).toEqual({ spareCores: 0, isOverloaded: true });
    expect(loadOf([100, 0, 100, 0], { allowed: "0,2" }).spareCores).toBe(0);
    expect(loadOf([50, 50, 0, 0], { quota: "200000 100000", usedSeconds: 1 }).spareCores).toBe(1);
    expect(loadOf([50, 50, 50, 50], { quota: "200000 100000", usedSeconds: 2 })).toEqual({
      spareCores: 0,
      isOverloaded: true,
    });
  });
});

describe("offlink watch", () => {
  test("keeps a folder's objects scanned and the daemon alive, until it is stopped", async () => {
    const project = await compileProgram(new Project(22, { "notes.txt": "", "broken.o": "\x7fELF" }, "build é"));
    await project.runWith({ env: { OFFLINK_IDLE_SECONDS: "1" } }, [OFFLINK], "watch .");
    const pid = await project.daemonPid();
    const scanned = (count: number) =>
      until(`${count} files are scanned`, async () => (await watchOf(project)).folders[0].scannedFiles === count);
    await scanned(3);
    project.write({ "sub/new.o": project.read("f.o") });
    await scanned(4);
    expect(await project.run([OFFLINK], "status")).toContain(`${project.folder}, 4 files scanned`);
    expect(await project.daemonPid()).toBe(pid);

    expect(await project.offlink("watch nowhere")).toMatchObject({
      status: 2,
      stderr: "offlink: error: nowhere: there is no such folder\n",
    });
    expect((await project.offlink("watch --stop sub")).stderr).toContain("not watching");
    await project.run([OFFLINK, "watch", "--stop", project.folder]);
    await until("the daemon exits", () => !isAlive(pid));
  });
});
