/** One attempt to compile the partitions that a known link will want. It writes to the cache and nowhere else. */

import { setMaxListeners } from "node:events";
import { rmSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { findDependencies } from "../device/dependencies.js";
import type { DeviceGroup, Workshop } from "../device/workshop.js";
import { commandFor } from "../link/device-links.js";
import { type DevicePlan, planDeviceLinks } from "../link/device-plan.js";
import { type LinkRequest, openWorkshop } from "../link/request.js";
import type { Services } from "../link/services.js";
import { localExecutor } from "../partition/executor.js";
import { Effort, findCompiler, PartitionedLink } from "../partition/partitioned-link.js";
import type { Caller } from "../system/caller.js";
import { LoadMeter } from "../system/cores.js";
import { makeFolder } from "../system/files.js";
import { idleChildren } from "../system/idle-children.js";
import { Lane, Scheduler } from "../system/scheduler.js";
import { Scratch } from "../system/scratch.js";
import { readSettings, type Settings } from "../system/settings.js";
import { Timeline } from "../system/timeline.js";
import type { KnownLink } from "./known-links.js";

export const MEASURE_MS = 100;
/** A guess that has had no core for so many measurements stops, and is made again later. */
const MAX_CROWDED_COUNT = 30;
/** A link stops waiting for processes that got less than this share of a core, in so many measurements running. */
const STARVED_SHARE = 0.15;
const MAX_STARVED_COUNT = 2;

function absentCaller({ cwd, env, parent }: KnownLink, signal: AbortSignal): Caller {
  const refuse = (): Promise<never> => Promise.reject(new Error("a guess has no client"));
  return {
    ...{ cwd, env, parent, signal, argv: [], rawArgv: [], isUtf8: true, umask: 0o077 },
    ...{ stdoutIsTerminal: false, stderrIsTerminal: false },
    ...{ write: async () => {}, removeAtExit: () => {}, returnTokens: () => {} },
    ...{ read: refuse, run: refuse, takeTokens: refuse },
  };
}

/** Planning is brief, and the link may be moments away, so it runs as the link's own jobs would. Compiling runs at idle priority. */
export type Goal = "plan" | "compile";

export class Guess {
  readonly effort = new Effort();
  /** How many jobs it may run, by the latest measurement. */
  cores = 0;
  private readonly stopper = new AbortController();
  private readonly killer = new AbortController();
  /** Apart from the links' own, so that no link's job ever queues behind one of these. */
  private readonly scheduler = new Scheduler();
  private readonly settings: Settings;
  private readonly lane: Lane;
  private isAwaited = false;

  constructor(
    private readonly link: KnownLink,
    private readonly goal: Goal,
    private readonly services: Services,
    private readonly scratchFolder: string,
  ) {
    setMaxListeners(0, this.killer.signal);
    this.settings = readSettings(link.env);
    this.lane = new Lane(this.scheduler, this.settings, this.stopper.signal);
  }

  /** Starts no more jobs. Those that run go on, for a link to take over. */
  stop(): void {
    this.stopper.abort();
  }

  kill(): void {
    this.stop();
    this.killer.abort();
  }

  /** To be told whenever a link starts to wait for another's work. */
  noteWait(worker: AbortSignal): void {
    if (worker !== this.killer.signal || this.goal === "plan") return;
    this.isAwaited = true;
    idleChildren.hurry(true);
  }

  /** Resolves to false if it was stopped. A failure counts as done: the link will meet it too, and report it. */
  async run(spareCores: number): Promise<boolean> {
    const done = new AbortController();
    this.allow(spareCores);
    idleChildren.hurry(this.settings.watch === "eager");
    this.supervise(done.signal).catch(() => {});
    await this.compile().catch(() => {});
    done.abort();
    idleChildren.hurry(false);
    rmSync(this.scratchFolder, { recursive: true, force: true, maxRetries: 3 });
    return !this.stopper.signal.aborted;
  }

  private allow(cores: number): void {
    this.cores = Math.max(0, cores);
    this.lane.allow(this.cores);
  }

  private async compile(): Promise<void> {
    const { link, services, lane, settings } = this;
    makeFolder(this.scratchFolder);
    services.cache.sizeLimit = settings.cacheSize;
    const request: LinkRequest = {
      ...{ command: link.command, services, timeline: new Timeline(), images: [] },
      caller: absentCaller(link, this.killer.signal),
      scratch: new Scratch({ cwd: link.cwd, env: { TMPDIR: this.scratchFolder } }),
    };
    const plan = await planDeviceLinks(request);
    // As many code generators are kept as there are jobs, and the idle ones must not push out the links' own.
    const roomy = { ...settings, jobs: 2 * settings.jobs };
    const shop = {
      ...(await openWorkshop(request)),
      lane,
      ...(this.goal === "compile" && { settings: roomy, isIdle: true }),
    };
    await Promise.allSettled(plan.groups.map((group) => this.compileTarget(group, request, plan, shop)));
  }

  private async compileTarget(
    group: DeviceGroup,
    request: LinkRequest,
    plan: DevicePlan,
    shop: Workshop,
  ): Promise<void> {
    if (group.inputs.every(({ format }) => format !== "bitcode")) return;
    const command = await commandFor(group, request, plan, shop);
    const dependencies = await findDependencies(command, shop);
    const compiler = await findCompiler(command, shop);
    const [executor, effort] = [localExecutor(this.lane), this.effort];
    const link = await PartitionedLink.open({ group, command, dependencies, compiler, executor, effort });
    this.stopper.signal.throwIfAborted();
    await (this.goal === "plan" ? link.prepare() : link.compileAll());
  }

  private async supervise(done: AbortSignal): Promise<void> {
    const meter = new LoadMeter();
    const links = this.services.scheduler;
    let [crowdedCount, starvedCount, cpuMs] = [0, 0, idleChildren.cpuMs()];
    for (;;) {
      await sleep(MEASURE_MS, undefined, { signal: done });
      const { spareCores, isOverloaded } = meter.measure();
      if (this.settings.watch !== "eager" && (spareCores > 0 || isOverloaded))
        this.allow(this.lane.running + (spareCores || -1));
      crowdedCount = this.lane.running === 0 && !this.lane.hasRoom ? crowdedCount + 1 : 0;
      if (crowdedCount >= MAX_CROWDED_COUNT) this.stop();

      // Without privilege a process stays idle for good. A link then does the job again sooner than wait on a busy machine.
      const gainedMs = Math.abs(idleChildren.cpuMs() - cpuMs);
      cpuMs = idleChildren.cpuMs();
      const isStarved = this.isAwaited && links.running === 0 && gainedMs < STARVED_SHARE * MEASURE_MS;
      starvedCount = isStarved ? starvedCount + 1 : 0;
      const isInTheWay = links.running > 0 && links.memory + this.scheduler.memory > this.settings.maxMemory;
      if (starvedCount > MAX_STARVED_COUNT || isInTheWay) this.kill();
    }
  }
}
