import { setImmediate as nextTurn } from "node:timers/promises";
import { releasePackerBuffer } from "../../client/framing.js";
import { Cache } from "../cache/cache.js";
import { releaseCodeGenerators } from "../partition/code-generator.js";
import { forgetLayouts } from "../partition/layout.js";
import { forgetModuleTexts } from "../partition/modules.js";
import { dismissWaitingLinkers } from "../partition/waiting-linker.js";
import { finishUploads } from "../remote/server.js";
import { awaitDepartures } from "../slurm/worker.js";
import { log } from "../system/log.js";
import { returnMemory } from "../system/memory.js";
import { restartPool } from "../system/pool.js";
import { Scheduler } from "../system/scheduler.js";
import { releaseSparePages } from "../system/spare-pages.js";
import type { Counter } from "./tally.js";

const LAST_UPLOADS_MS = 10_000;
const IDLE_MEMORY = 130 << 20;
const SPARE_MEMORY = 4 << 20;

/** What all the links of one process share. */
export class Services {
  readonly cache: Cache;
  readonly scheduler = new Scheduler();
  private chores: Promise<void> = Promise.resolve();

  constructor(cacheFolder: string) {
    this.cache = new Cache(cacheFolder);
  }

  count(counter: Counter, amount = 1): void {
    this.cache.statistics.add(counter, amount);
  }

  /** For bookkeeping that no link should wait for. Chores run one after another. */
  later(chore: () => Promise<void>): void {
    this.chores = this.chores
      .then(() => nextTurn())
      .then(chore)
      .catch((error) => log(`a chore failed: ${error?.stack}`));
  }

  /** Resolves once the chores are done and the cache is on disk. */
  async settle(): Promise<void> {
    await this.chores;
    await this.cache.flush();
    await this.cache.statistics.flush();
  }

  /** Settles, and gives uploads a last while. Returns the warnings that no link was left to show. */
  async close(): Promise<string[]> {
    const [warnings] = await Promise.all([finishUploads(LAST_UPLOADS_MS), this.settle(), awaitDepartures()]);
    return warnings;
  }

  /** Soon after the last work. Keeps what speeds the next link, as far as that fits in an idle daemon's memory. */
  async tidy(isStillIdle: () => boolean): Promise<void> {
    await this.settle();
    releasePackerBuffer();
    const excess = (): number => process.memoryUsage.rss() - IDLE_MEMORY;
    // The images of earlier links are the first to go.
    const forgetOldest = (): void => this.cache.forgetMemory(excess() + SPARE_MEMORY);
    const forgetAll = (): void => {
      forgetLayouts();
      this.cache.forgetMemory();
    };
    for (const forget of [() => {}, forgetModuleTexts, forgetOldest, forgetOldest, restartPool, forgetAll]) {
      if (!isStillIdle()) return;
      await forget();
      await returnMemory();
      if (excess() < 0) return;
    }
  }

  /** After a longer while. */
  async rest(isStillIdle: () => boolean): Promise<void> {
    releaseSparePages();
    await Promise.all([releaseCodeGenerators(), dismissWaitingLinkers()]);
    await this.tidy(isStillIdle);
  }
}
