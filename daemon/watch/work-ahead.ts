/** Decides when to guess. Events are hints: a link checks its own inputs, and finds a guess's work only by content. */

import { setTimeout as sleep } from "node:timers/promises";
import type { FSWatcher } from "chokidar";
import type { WatchStatus } from "../../client/methods.js";
import type { LinkRequest } from "../link/request.js";
import type { Services } from "../link/services.js";
import { haveSameItems, required } from "../system/collections.js";
import { LoadMeter } from "../system/cores.js";
import { isFile } from "../system/files.js";
import { currentState } from "../system/fingerprint.js";
import { log } from "../system/log.js";
import { readSettings } from "../system/settings.js";
import { type Goal, Guess, MEASURE_MS } from "./guess.js";
import { describeLink, type KnownLink, loadLinks, newestThatFit, saveLinks } from "./known-links.js";
import { watchPaths } from "./watch-paths.js";

/** Time for clang to remove the objects that it made for one link alone. */
const REWATCH_DELAY_MS = 300;
/** The load is measured less and less often while no core is spare. */
const PAUSE_GROWTH = 1.1;
const LONGEST_PAUSE_MS = 2_000;

function spareCoresFor({ env }: KnownLink, meter: LoadMeter): number {
  const { watch, jobs } = readSettings(env);
  return watch === "eager" ? jobs : meter.measure().spareCores;
}

export class WorkAhead {
  /** By output, oldest first. */
  private readonly links: Map<string, KnownLink>;
  /** The links whose inputs may have changed. */
  private readonly suspects = new Set<KnownLink>();
  private readonly newcomers = new Set<KnownLink>();
  private watched = new Set<string>();
  private watcher: FSWatcher | undefined;
  private rewatching: Promise<void> = Promise.resolve();
  private rewatchTimer: NodeJS.Timeout | undefined;
  private guess: { attempt: Guess; ended: Promise<unknown> } | undefined;
  /** Each reading covers the time since the last object was written, or the last link ended. */
  private readonly eventMeter = new LoadMeter();
  private isWorking = false;
  private isClosed = false;
  private activeLinkCount = 0;
  private compiledCount = 0;

  /** `keepAwake` counts some work as the daemon's. */
  constructor(
    private readonly address: string,
    private readonly services: Services,
    private readonly keepAwake: <T>(work: () => Promise<T>) => Promise<T>,
  ) {
    this.links = new Map(loadLinks(`${address}.links`).map((link) => [link.output, link]));
    services.cache.onWait = (worker) => this.guess?.attempt.noteWait(worker);
    if (this.links.size > 0) this.rewatchSoon();
  }

  get status(): Omit<WatchStatus, "folders"> {
    const isWaiting = this.suspects.size > 0 || this.isWorking;
    const isWatched = (link: KnownLink): boolean => link.inputs.every((path) => this.watched.has(path));
    return {
      state: this.guess ? "compiling" : isWaiting ? "waiting" : "idle",
      links: [...this.links.values()].filter(isWatched).map(({ output }) => output),
      partitionsCompiledAhead: this.compiledCount,
    };
  }

  /** No guess starts a job while a real link runs. */
  async makeWayFor<T>(link: () => Promise<T>): Promise<T> {
    this.activeLinkCount++;
    this.guess?.attempt.stop();
    try {
      return await link();
    } finally {
      this.activeLinkCount--;
      // A link uses every core, which says nothing of the build around it.
      this.eventMeter.measure();
      this.work();
    }
  }

  /** Of a link that has just ended. One that made no image says nothing of the next. */
  learn(request: LinkRequest): void {
    const { command, caller, images } = request;
    if (images.length === 0 || command.emitsBundleOnly || command.saveTemps) return;
    const isWanted =
      readSettings(caller.env).watch !== "never" && images.some(({ provenance }) => provenance.partitions);
    if (!isWanted && this.links.size === 0) return;
    const link = describeLink(request);
    this.links.delete(link.output);
    if (isWanted) {
      this.links.set(link.output, link);
      this.newcomers.add(link);
    }
    this.rewatchSoon();
  }

  async forget(): Promise<void> {
    this.links.clear();
    await this.endGuess();
    await this.rewatch();
  }

  async close(): Promise<void> {
    if (this.isClosed) return;
    this.isClosed = true;
    // At once, since a successor is about to read them.
    if (this.rewatchTimer) this.save();
    clearTimeout(this.rewatchTimer);
    await this.endGuess();
  }

  private async endGuess(): Promise<void> {
    this.guess?.attempt.kill();
    await this.guess?.ended;
  }

  private save(): void {
    for (const link of this.newcomers) {
      if (this.isCurrent(link) && !link.inputs.every(isFile)) this.links.delete(link.output);
    }
    this.newcomers.clear();
    const kept = new Set(newestThatFit([...this.links.values()]));
    for (const link of this.links.values()) if (!kept.has(link)) this.links.delete(link.output);
    saveLinks(`${this.address}.links`, [...kept]);
  }

  private isCurrent(link: KnownLink): boolean {
    return this.links.get(link.output) === link;
  }

  private rewatchSoon(): void {
    clearTimeout(this.rewatchTimer);
    if (this.isClosed) this.save();
    else this.rewatchTimer = setTimeout(() => this.rewatch(), REWATCH_DELAY_MS);
  }

  private rewatch(): Promise<void> {
    clearTimeout(this.rewatchTimer);
    this.rewatchTimer = undefined;
    this.save();
    this.rewatching = this.rewatching
      .then(() => this.replaceWatcher())
      .catch((error) => log(`cannot watch: ${error?.stack}`));
    return this.rewatching;
  }

  private async replaceWatcher(): Promise<void> {
    const paths = new Set([...this.links.values()].flatMap(({ inputs }) => inputs));
    if (paths.size === this.watched.size && [...paths].every((path) => this.watched.has(path))) return;
    await this.watcher?.close();
    const onEvent = (path: string): void => {
      this.suspect((link) => link.inputs.includes(path));
      this.planAtOnce();
    };
    this.watcher = paths.size > 0 ? await watchPaths([...paths], { ignoreInitial: true }, onEvent) : undefined;
    this.watched = paths;
    // For what happened while nobody watched.
    this.suspect((link) => link.inputs.some((path, index) => currentState(path) !== link.states[index]));
  }

  private suspect(isSuspect: (link: KnownLink) => boolean): void {
    for (const link of this.links.values()) if (!this.suspects.has(link) && isSuspect(link)) this.suspects.add(link);
    this.work();
  }

  private get mayGuess(): boolean {
    return this.suspects.size > 0 && this.activeLinkCount === 0 && !this.isClosed;
  }

  private async work(): Promise<void> {
    if (this.isWorking || !this.mayGuess) return;
    this.isWorking = true;
    const meter = new LoadMeter();
    let [cores, pause] = [0, MEASURE_MS];
    while (this.mayGuess) {
      const link = required(this.suspects.values().next().value);
      if (!this.isCurrent(link)) {
        this.suspects.delete(link);
      } else if (this.guess) {
        await this.guess.ended;
      } else if (cores > 0) {
        pause = MEASURE_MS;
        cores = await this.compileAhead(link, cores);
      } else {
        // The first pause also lets a link that follows its last object at once come first.
        meter.measure();
        await sleep(pause);
        cores = spareCoresFor(link, meter);
        pause = Math.min(PAUSE_GROWTH * pause, LONGEST_PAUSE_MS);
      }
    }
    this.isWorking = false;
  }

  /** A link that follows its last object at once needs some 30 ms to reach us, which is time enough to read and plan. */
  private planAtOnce(): void {
    if (!this.mayGuess || this.guess) return;
    const link = [...this.links.values()].findLast((known) => this.suspects.has(known));
    const cores = link ? spareCoresFor(link, this.eventMeter) : 0;
    // Reading a module is half waiting for other threads.
    if (link && cores > 0 && link.inputs.every(isFile)) this.attempt(link, "plan", cores + 1);
  }

  /** Resolves to the cores that the next guess may start on. */
  private async compileAhead(link: KnownLink, cores: number): Promise<number> {
    this.suspects.delete(link);
    const states = link.inputs.map(currentState);
    // With an object missing, its callers would be compiled as no link will want them.
    if (haveSameItems(states, link.states) || !link.inputs.every(isFile)) return cores;

    const { guess, isComplete } = await this.attempt(link, "compile", cores);
    if (isComplete) link.states = states;
    else if (this.isCurrent(link)) this.suspects.add(link);
    this.compiledCount += guess.effort.recompiled.length;
    this.services.count("partitions:ahead", guess.effort.recompiled.length);
    return isComplete ? guess.cores : 0;
  }

  private async attempt(link: KnownLink, goal: Goal, cores: number): Promise<{ guess: Guess; isComplete: boolean }> {
    const guess = new Guess(link, goal, this.services, `${this.address}.${process.pid}.tmp`);
    const ended = this.keepAwake(() => guess.run(cores)).catch((error) => {
      log(`cannot work ahead: ${error?.stack}`);
      return true;
    });
    this.guess = { attempt: guess, ended };
    const isComplete = await ended;
    this.guess = undefined;
    return { guess, isComplete };
  }
}
