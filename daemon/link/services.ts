import { Cache } from "../cache/cache.js";
import { releaseCodeGenerators } from "../partition/code-generator.js";
import { forgetModuleTexts } from "../partition/modules.js";
import { finishUploads } from "../remote/server.js";
import { log } from "../system/log.js";
import { Scheduler } from "../system/scheduler.js";

const LAST_UPLOADS_MS = 10_000;

/** What all the links of one process share. */
export class Services {
  readonly cache: Cache;
  readonly scheduler = new Scheduler();
  private chores: Promise<void> = Promise.resolve();

  constructor(cacheFolder: string) {
    this.cache = new Cache(cacheFolder);
  }

  /** For bookkeeping that no link should wait for. Chores run one after another. */
  later(chore: () => Promise<void>): void {
    this.chores = this.chores.then(chore).catch((error) => log(`a chore failed: ${error?.stack}`));
  }

  /** Resolves once the chores are done and the cache is on disk. */
  async settle(): Promise<void> {
    await this.chores;
    await this.cache.flush();
  }

  /** Settles, and gives uploads a last while. Returns the warnings that no link was left to show. */
  async close(): Promise<string[]> {
    const [warnings] = await Promise.all([finishUploads(LAST_UPLOADS_MS), this.settle()]);
    return warnings;
  }

  /** Gives up what is cheap to get back, after a long while with nothing to do. */
  async rest(): Promise<void> {
    await this.settle();
    this.cache.forgetMemory();
    forgetModuleTexts();
    await releaseCodeGenerators();
  }
}
