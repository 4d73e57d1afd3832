import { execFile, execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { userInfo } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { projectRoot, provideLlvm, provideServer } from "../../scripts/toolchains.js";
import { freePorts, isListening, libraryFoldersOf, ServerHome, until } from "./servers.js";

export const NODES = ["node1", "node2"];
const CLIENTS = ["srun", "salloc", "sbatch", "scancel", "squeue", "sinfo", "scontrol"];

/** A real slurmctld and munged, and a slurmd for each of two nodes of two CPUs. It needs no root. */
export class Slurm extends ServerHome {
  /** Holds the clients, which are set up for this cluster alone. */
  readonly bin = this.path("bin");
  private readonly prefix = provideServer("slurm");
  private readonly libraries = libraryFoldersOf(this.prefix).flatMap((folder) => [`${folder}/slurm-wlm`, folder]);

  async start(): Promise<this> {
    for (const folder of ["bin", "real", "state", ...NODES]) fs.mkdirSync(this.path(folder));
    const shim = join(projectRoot, "test/support/localhost.c");
    execFileSync(`${provideLlvm(22)}/bin/clang`, ["-shared", "-fPIC", shim, "-o", this.path("localhost.so")]);
    for (const name of CLIENTS) this.install(name, `bin/${name}`);
    for (const name of ["slurmctld", "slurmd", "slurmstepd"]) this.install(name, `sbin/${name}-wlm`);
    this.install("munged", "sbin/munged");
    this.beforeEachTask("");
    const [port = 0, ...nodePorts] = await freePorts(1 + NODES.length);
    fs.writeFileSync(this.path("slurm.conf"), this.configuration(port, nodePorts));
    fs.writeFileSync(this.path("munge.key"), crypto.getRandomValues(new Uint8Array(128)), { mode: 0o600 });

    const env = { PATH: process.env.PATH };
    const files = ["key", "pid", "seed"].map((kind) => `--${kind}-file=${this.path(`munge.${kind}`)}`);
    // Forced, since munged wants its socket in a folder that all may enter.
    const munged = [`${this.bin}/munged`, "--foreground", "--force", `--socket=${this.path("munge.sock")}`, ...files];
    await this.launch(munged, env, () => fs.existsSync(this.path("munge.sock")));
    await this.launch([`${this.bin}/slurmctld`, "-D"], env, () => isListening(port));
    for (const [index, node] of NODES.entries()) {
      const slurmd = [`${this.bin}/slurmd`, "-D", "-N", node, "-d", `${this.bin}/slurmstepd`];
      await this.launch(slurmd, env, () => isListening(nodePorts[index] ?? 0));
    }
    await until("idle nodes", async () => (await this.ask("sinfo -h -p batch -o %D,%t")).join() === "2,idle");
    return this;
  }

  /** The lines that one of Slurm's commands prints. */
  async ask(command: string): Promise<string[]> {
    const [name = "", ...args] = command.split(" ");
    const { stdout } = await promisify(execFile)(join(this.bin, name), args, { env: { PATH: process.env.PATH } });
    return stdout.split("\n").filter(Boolean);
  }

  /** Sets the shell commands of the cluster's task prolog. */
  beforeEachTask(commands: string): void {
    const record = `echo "$SLURM_JOB_ID.$SLURM_STEP_ID $SLURMD_NODENAME $SLURM_TASK_PID" >> '${this.path("tasks")}'`;
    fs.writeFileSync(this.path("tasks"), "");
    fs.writeFileSync(this.path("prolog"), `#!/bin/sh\n${commands}\n${record}\n`, { mode: 0o755 });
  }

  /** Those that Slurm has started since the prolog was set. */
  tasks(): { step: string; node: string; pid: number }[] {
    const lines = fs.readFileSync(this.path("tasks"), "utf8").split("\n").filter(Boolean);
    return lines
      .map((line) => line.split(" "))
      .map(([step = "", node = "", pid]) => ({ step, node, pid: Number(pid) }));
  }

  async untilEmpty(): Promise<void> {
    await until("an empty queue", async () => (await this.ask("squeue -h")).length === 0);
  }

  async cancelAll(): Promise<void> {
    await this.ask(`scancel --user=${userInfo().username}`);
    await this.untilEmpty();
  }

  override async stop(): Promise<void> {
    await this.cancelAll().finally(() => super.stop());
  }

  /** Slurm's programs go by the name that they are run under. */
  private install(name: string, file: string): void {
    fs.symlinkSync(join(this.prefix, file), this.path(`real/${name}`));
    const variables = [
      `SLURM_CONF='${this.path("slurm.conf")}'`,
      `LD_PRELOAD='${this.path("localhost.so")}'`,
      `LD_LIBRARY_PATH="\${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${this.libraries.join(":")}"`,
    ];
    const script = `#!/bin/sh\n${variables.join(" ")} exec '${this.path(`real/${name}`)}' "$@"\n`;
    fs.writeFileSync(join(this.bin, name), script, { mode: 0o755 });
  }

  private configuration(port: number, nodePorts: number[]): string {
    const { username } = userInfo();
    return `
      ClusterName=offlink
      SlurmctldHost=localhost(127.0.0.1)
      SlurmctldPort=${port}
      CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
      SlurmUser=${username}
      SlurmdUser=${username}
      AuthType=auth/munge
      AuthInfo=socket=${this.path("munge.sock")}
      PluginDir="${this.libraries.find((folder) => fs.existsSync(`${folder}/auth_munge.so`))}"
      PlugStackConfig=/dev/null
      StateSaveLocation=${this.path("state")}
      SlurmctldPidFile=${this.path("slurmctld.pid")}
      SlurmdPidFile=${this.path("%n.pid")}
      SlurmdSpoolDir=${this.path("%n")}
      TaskProlog=${this.path("prolog")}
      ProctrackType=proctrack/linuxproc
      MpiDefault=none
      MailProg=/bin/true
      SelectType=select/cons_tres
      SelectTypeParameters=CR_CPU
      SlurmdParameters=config_overrides
      SchedulerParameters=sched_interval=1,sched_min_interval=0,batch_sched_delay=0
      PreemptType=preempt/partition_prio
      PreemptMode=CANCEL
      ${NODES.map((node, index) => `NodeName=${node} NodeAddr=127.0.0.1 NodeHostname=localhost Port=${nodePorts[index]} CPUs=2`).join("\n")}
      PartitionName=batch Nodes=ALL Default=YES
      PartitionName=urgent Nodes=ALL PriorityTier=10
      PartitionName=closed Nodes=ALL State=DOWN
    `.replace(/^ +/gm, "");
  }
}
