import * as fs from "node:fs";
import { basename, dirname, join } from "node:path";
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test } from "vitest";
import type { LinkReport } from "../client/report.js";
import { readPlacement } from "../daemon/slurm/placement.js";
import { Checkout, type Linked, recompiledCount, sources } from "./support/checkout.js";
import { codeGeneratorsOf, readProc } from "./support/daemon.js";
import { cuda, gpuOpenMp, hip } from "./support/languages.js";
import { lacksCuda, type Words } from "./support/project.js";
import { until } from "./support/servers.js";
import { NODES, Slurm } from "./support/slurm.js";

const slurm = new Slurm();
const HIP = hip("gfx90a,gfx1100");

beforeAll(async () => void (await slurm.start()));
afterAll(() => slurm.stop());
beforeEach(() => slurm.beforeEachTask(""));
afterEach(() => slurm.cancelAll());

function nodesOf({ targets }: LinkReport): string[] {
  return [...new Set(targets.flatMap(({ recompiled }) => recompiled.flatMap(({ node }) => node ?? [])))].sort();
}

const isRunning = (pid: number) => readProc(pid, "cmdline") !== "";

/** Waits until the task at `index` has taken a partition. */
async function busyWorker(index = 0) {
  const task = await until("a worker", () => slurm.tasks()[index]);
  const generator = await until("a code generator", () => codeGeneratorsOf(task.pid)[0]);
  return { ...task, generator };
}

/**
 * Starts a cold link whose one local code generator is frozen from the moment that it calls srun,
 * so that it cannot finish first, however slow the cluster is.
 */
async function startLink(checkout: Checkout, variables: Record<string, string> = {}, launcher: Words = []) {
  await checkout.forget();
  const shim = fs.mkdtempSync(join(checkout.home, "shim"));
  const script = `#!/bin/sh
    if mkdir '${shim}/once' 2> /dev/null; then
      for pid in $(cat /proc/$PPID/task/$PPID/children); do
        grep -qsx codegen /proc/$pid/comm && kill -STOP $pid && echo $pid
      done > '${shim}/once/pids'
      mv '${shim}/once/pids' '${shim}/frozen'
    fi
    exec '${slurm.bin}/srun' "$@"`;
  fs.writeFileSync(join(shim, "srun"), script, { mode: 0o755 });
  const env = {
    PATH: `${shim}:${checkout.env.PATH}`,
    ...{ OFFLINK_EXECUTOR: "slurm", OFFLINK_JOBS: "1", OFFLINK_SLURM_WORKERS: "1", OFFLINK_SLURM_THRESHOLD: "0" },
    ...variables,
  };
  const { child, result } = checkout.start({ env }, ...checkout.command(launcher));
  const resume = async (): Promise<void> => {
    await until("srun", () => fs.existsSync(join(shim, "frozen")));
    for (const pid of fs.readFileSync(join(shim, "frozen"), "utf8").split("\n").filter(Boolean))
      if (isRunning(Number(pid))) process.kill(Number(pid), "SIGCONT");
  };
  const finish = async (): Promise<Linked> => {
    await resume();
    const { status, stderr } = await result;
    expect(status, stderr).toBe(0);
    await slurm.untilEmpty();
    return checkout.outcome(stderr);
  };
  return { child, result, resume, finish };
}

async function hipCheckout(): Promise<{ checkout: Checkout; local: Linked }> {
  const checkout = await Checkout.of(22, sources("hip", 2, 12), HIP);
  return { checkout, local: await checkout.linkCold({}) };
}

describe("a link through Slurm gives the bytes of a local one", () => {
  test("in new jobs, with the user's options and one start for each worker", async () => {
    const { checkout, local } = await hipCheckout();
    slurm.beforeEachTask("echo print Welcome to the cluster");
    const link = await startLink(checkout, {
      OFFLINK_SLURM_WORKERS: "2",
      OFFLINK_SLURM_OPTIONS: "--cpus-per-task=2 --comment='two words' --nodes=2",
      OFFLINK_REMOTE_TOKEN: "hunter2",
      SLURM_LABELIO: "1",
    });
    const worker = await busyWorker(0);
    await until("both workers", () => slurm.tasks().length === 2);
    expect(await slurm.ask("squeue -h -o %j,%D,%C,%k")).toEqual(Array(2).fill("offlink,1,2,two words"));
    expect(readProc(worker.pid, "environ")).not.toContain("hunter2");

    const linked = await link.finish();
    expect([linked.bytes, linked.stderr]).toEqual([local.bytes, ""]);
    expect(nodesOf(linked)).toContain(worker.node);
    expect(recompiledCount(linked)).toBe(recompiledCount(local));
    expect(slurm.tasks()).toHaveLength(2);
    expect((await checkout.offlink("explain")).stdout).toMatch(/recompiled, \d+ of them on node\d/);
  });

  test("in the user's allocation, whether it comes from salloc, sbatch or srun", async () => {
    const { checkout, local } = await hipCheckout();
    checkout.write({ "job.sh": '#!/bin/sh\nexec "$@"\n' });
    const launchers: [command: string, ownTasks: number, nodes: string[]][] = [
      ["salloc --quiet --nodes=2 --ntasks=3", 0, NODES],
      // The script's own node is busy with the link's local share.
      ["sbatch --quiet --wait --nodes=2 job.sh", 1, ["node2"]],
      ["srun --nodes=1 --nodelist=node1 --cpus-per-task=2", 1, ["node1"]],
    ];
    for (const [launcher, ownTasks, nodes] of launchers) {
      slurm.beforeEachTask("");
      const variables = { OFFLINK_SLURM_WORKERS: "", OFFLINK_SLURM_OPTIONS: "--partition=closed", OFFLINK_DAEMON: "0" };
      const link = await startLink(checkout, variables, [`${slurm.bin}/${launcher}`]);
      await until("the steps", () => slurm.tasks().length === ownTasks + nodes.length);
      await Promise.any(nodes.map((_, index) => busyWorker(ownTasks + index)));
      const linked = await link.finish();
      expect([linked.bytes, linked.stderr], launcher).toEqual([local.bytes, ""]);
      expect(nodesOf(linked), launcher).not.toEqual([]);
      const steps = slurm.tasks().slice(ownTasks);
      expect(steps.map(({ node }) => node).sort(), launcher).toEqual(nodes);
      expect(new Set(slurm.tasks().map(({ step }) => step.split(".")[0])).size, launcher).toBe(1);
    }
  });

  const story = async (checkout: Checkout): Promise<void> => {
    const local = await checkout.linkCold({});
    const link = await startLink(checkout);
    const { node } = await busyWorker();
    const linked = await link.finish();
    expect([linked.bytes, linked.stderr, nodesOf(linked)]).toEqual([local.bytes, local.stderr, [node]]);
  };

  test("for OpenMP on LLVM 19", async () =>
    story(await Checkout.of(19, sources("openmp", 1, 4), gpuOpenMp("gfx90a,gfx1100", "-O2 -foffload-lto"))));

  test.skipIf(lacksCuda)("for CUDA, with ptxas on the node", async () => story(await cudaCheckout()));
});

function cudaCheckout(): Promise<Checkout> {
  const statements = Array.from({ length: 40 }, (_, index) => `p[${index}] = p[${index + 1}] * p[0] + N;`).join("");
  const kernels = Array.from({ length: 16 }, (_, index) => `template __global__ void k<${index}>(float *);`).join("");
  const source = `template <int N> __global__ void k(float *p) { ${statements} } ${kernels} int main() {}`;
  return Checkout.of(22, { "main.cpp": source }, cuda("sm_80,sm_90", "-O2 -foffload-lto"));
}

describe("lost work is redone, to the same bytes", () => {
  type Worker = Awaited<ReturnType<typeof busyWorker>>;
  const urgentJob = () => slurm.ask("srun --partition=urgent --nodes=2 --exclusive --task-prolog=/bin/true true");

  test.each<[string, (worker: Worker) => unknown, number]>([
    ["a step is killed", ({ step }) => slurm.ask(`scancel --signal=KILL ${step}`), 1],
    ["a job is pre-empted", urgentJob, 3],
    ["a worker hangs", ({ pid }) => process.kill(pid, "SIGSTOP"), 1],
  ])("when %s", async (_, strike, successorIndex) => {
    const { checkout, local } = await hipCheckout();
    const link = await startLink(checkout);
    const victim = await busyWorker();
    // So that it surely holds a partition that it will never finish.
    process.kill(victim.generator, "SIGSTOP");
    await strike(victim);
    const successor = await busyWorker(successorIndex);
    const linked = await link.finish();
    expect(linked.stderr).toMatch(
      new RegExp(`^offlink: warning: redoing the work of a Slurm worker on ${victim.node}: .*\n$`),
    );
    expect(linked.bytes).toBe(local.bytes);
    expect(nodesOf(linked)).toContain(successor.node);
    expect(recompiledCount(linked)).toBe(recompiledCount(local));
  });
});

describe("no job is left", () => {
  const queue = () => slurm.ask("squeue -h -o %T --sort=t");
  /** Two run and the third waits. */
  const variables = { OFFLINK_SLURM_WORKERS: "3", OFFLINK_SLURM_OPTIONS: "--exclusive" };

  test.each([
    ["with a daemon", {}],
    ["without one", { OFFLINK_DAEMON: "0" }],
  ])("by a cancelled link, %s", async (_, mode) => {
    const checkout = await Checkout.of(22, sources("hip", 2, 12), HIP);
    const link = await startLink(checkout, { ...variables, ...mode });
    await until("a full cluster", async () => (await queue()).sort().join() === "PENDING,RUNNING,RUNNING");
    await until("two workers", () => slurm.tasks().length === 2);
    process.kill(-Number(link.child.pid), "SIGINT");
    await link.result;
    await slurm.untilEmpty();
    await until("the workers to end", () => !slurm.tasks().some(({ pid }) => isRunning(pid)));
    expect(checkout.exists("app")).toBe(false);
  });

  test("by a daemon that is killed", async () => {
    const { checkout, local } = await hipCheckout();
    const link = await startLink(checkout);
    const { pid } = await busyWorker();
    process.kill(Number(await checkout.daemonPid()), "SIGKILL");
    expect((await link.finish()).bytes).toBe(local.bytes);
    expect(isRunning(pid)).toBe(false);
  });

  test("by a link that ends while its workers are still in the queue", async () => {
    const { checkout, local } = await hipCheckout();
    const link = await startLink(checkout, { OFFLINK_SLURM_OPTIONS: "--partition=closed" });
    await until("a job", async () => (await queue()).join() === "PENDING");
    const linked = await link.finish();
    expect([linked.bytes, linked.stderr, nodesOf(linked)]).toEqual([local.bytes, "", []]);
  });
});

describe("a node with a different toolchain is refused", () => {
  /** The nodes share this machine's files, so the symbolic link `tool` is repointed just before a worker starts. */
  const expectRefusal = async (checkout: Checkout, tool: string): Promise<void> => {
    const local = await checkout.linkCold({});
    const other = checkout.path("other");
    fs.copyFileSync(tool, other);
    fs.appendFileSync(other, "patched");
    slurm.beforeEachTask(`ln -s '${other}' '${tool}~' && mv '${tool}~' '${tool}'`);

    const link = await startLink(checkout);
    const { node, pid } = await until("a worker", () => slurm.tasks()[0]);
    await until("its end", () => !isRunning(pid));
    const linked = await link.finish();
    expect(linked.stderr).toBe(
      `offlink: warning: refused the Slurm node ${node}: its ${tool} is not the same as ours\n`,
    );
    expect([linked.bytes, nodesOf(linked), slurm.tasks().length]).toEqual([local.bytes, [], 1]);
  };
  const mirror = (folder: string, names: string[], copy: string): void => {
    fs.mkdirSync(copy);
    for (const name of names) fs.symlinkSync(join(folder, name), join(copy, name));
  };

  test("for its libLLVM", async () => {
    const checkout = await Checkout.of(22, sources("hip", 2, 12), HIP);
    const library = /=> (.+libLLVM\S+)/.exec(await checkout.run("ldd", [`${checkout.llvm}/bin/clang`]))?.[1] ?? "";
    mirror(dirname(library), [basename(library)], checkout.path("lib"));
    checkout.env.LD_LIBRARY_PATH = `${checkout.path("lib")}:${checkout.env.LD_LIBRARY_PATH}`;
    await expectRefusal(checkout, checkout.path(`lib/${basename(library)}`));
  });

  test.skipIf(lacksCuda)("for its ptxas", async () => {
    const checkout = await cudaCheckout();
    const root = /CUDA installation: (.*), version/.exec((await checkout.try({}, "clang -v")).stderr)?.[1] ?? "";
    const others = fs.readdirSync(root).filter((name) => name !== "bin");
    mirror(root, others, checkout.path("cuda"));
    mirror(`${root}/bin`, fs.readdirSync(`${root}/bin`), checkout.path("cuda/bin"));
    checkout.inputs.push(`--cuda-path=${checkout.path("cuda")}`);
    await expectRefusal(checkout, checkout.path("cuda/bin/ptxas"));
  });
});

test("code that does not compile on a worker gives the error of a local link", async () => {
  const files = sources("hip", 2, 12);
  const broken = files["physics0.cpp"]?.replace("// edits to kernel 1\n", 'asm volatile("no_such_instruction");\n');
  const checkout = await Checkout.of(22, { ...files, "physics0.cpp": broken ?? "" }, HIP);
  const local = await checkout.try({}, ...checkout.command());
  expect([local.status, local.stderr]).toEqual([1, expect.stringContaining("invalid instruction")]);

  const link = await startLink(checkout);
  await until("a second worker", () => slurm.tasks().length > 1);
  await link.resume();
  const { status, stderr } = await link.result;
  expect([status, stderr.replace(/^offlink: warning: redoing .*\n/, "")]).toEqual([1, local.stderr]);
  await slurm.untilEmpty();
});

test("each node of an allocation gets a step with the job's cores there", () => {
  const stepsOf = (env: Record<string, string>) =>
    readPlacement({ OFFLINK_EXECUTOR: " Slurm", SLURM_JOB_ID: "7", ...env })?.seats.map((args) =>
      args.filter((arg) => /relative|cpus/.test(arg)).join(" "),
    );
  const steps = [
    "--relative=0 --cpus-per-task=72",
    "--relative=1 --cpus-per-task=72",
    "--relative=2 --cpus-per-task=36",
  ];
  expect(stepsOf({ SLURM_JOB_CPUS_PER_NODE: "72(x2),36" })).toEqual(steps);
  expect(stepsOf({ SLURM_JOB_CPUS_PER_NODE: "72(x2),36", OFFLINK_SLURM_WORKERS: "2" })).toEqual(steps.slice(0, 2));
  expect(readPlacement({ SLURM_JOB_ID: "7" })).toBeUndefined();
});

test("small links stay here, and trouble with Slurm costs one notice", async () => {
  const { checkout, local } = await hipCheckout();
  const env = { PATH: `${slurm.bin}:${checkout.env.PATH}`, OFFLINK_EXECUTOR: "slurm", OFFLINK_JOBS: "1" };
  const eager = { ...env, OFFLINK_SLURM_THRESHOLD: "0" };

  const link = await startLink(checkout, { OFFLINK_SLURM_OPTIONS: "--partition=nowhere", OFFLINK_SLURM_WORKERS: "2" });
  const { log } = await until("a daemon", async () => {
    const status = JSON.parse((await checkout.offlink("status --json")).stdout);
    return status.running && status;
  });
  await until("srun's refusal", () => fs.readFileSync(log, "utf8").includes("did not start"));
  const refused = await link.finish();
  expect(refused.stderr).toMatch(
    /^offlink: warning: .* did not start: srun: error: .*Invalid partition name specified\n$/,
  );
  expect(refused.bytes).toBe(local.bytes);

  const noSlurm = await checkout.linkCold({ ...eager, PATH: `${checkout.llvm}/bin` });
  expect(noSlurm.stderr).toMatch(/^offlink: warning: .* did not start: cannot find srun on PATH\n$/);
  expect(noSlurm.bytes).toBe(local.bytes);

  checkout.edit("physics0.cpp", "// edits to kernel 1\n", "v += 17;\n");
  await checkout.compile(HIP.compile, "physics0.cpp");
  const { stderr, ...edited } = await checkout.linkApp(env, "-v");
  expect(recompiledCount(edited)).toBeGreaterThan(0);
  expect(stderr).not.toContain("srun");

  const misspelt = await checkout.tryLink({ env: { OFFLINK_EXECUTOR: "slurn" } }, ...checkout.linkArguments());
  expect([misspelt.status, misspelt.stderr]).toEqual([
    1,
    expect.stringContaining("OFFLINK_EXECUTOR: expected slurm or local"),
  ]);
});
