import { type Cache, codec, type Obtained, packAlone } from "../cache/cache.js";
import type { Surroundings } from "../system/processes.js";
import { isWriter, readAddress } from "./address.js";
import { type Asker, LookUps } from "./look-ups.js";
import { type RemoteServer, serverAt } from "./server.js";

export interface Shared<T> extends Obtained<T> {
  readonly isDownloaded: boolean;
}

/** What this process has made and not uploaded. Work ahead has no credentials, so the link that takes it over uploads it. */
const unshared = new Set<string>();
const MAX_UNSHARED_COUNT = 20_000;

/**
 * One link's way to images and partitions: the local cache, then the team's if there is one. Nothing
 * else reaches the server, so what holds for one machine only must go straight to the local cache.
 */
export class SharedCache {
  private readonly remote: { server: RemoteServer; lookUps: LookUps; isWritable: boolean } | undefined;

  constructor(
    private readonly local: Cache,
    private readonly link: Asker & Surroundings,
  ) {
    const address = readAddress(link);
    const server = address && serverAt(address);
    this.remote = server && { server, lookUps: new LookUps(server, link), isWritable: isWriter(link) };
  }

  get hasServer(): boolean {
    return this.remote !== undefined && !this.remote.server.isPaused;
  }

  get isWritable(): boolean {
    return this.remote?.isWritable ?? false;
  }

  /** As `Cache.obtain`. Here and below, `key` must rest on contents alone. */
  async obtain<T extends object>(
    key: string,
    compute: () => Promise<T>,
    store?: (value: T) => void,
  ): Promise<Shared<T>> {
    let isDownloaded = false;
    const downloadOrCompute = async (): Promise<T> => {
      const stored = this.remote && (await this.download<T>(key));
      isDownloaded = stored !== undefined;
      if (stored) return stored;
      const value = await compute();
      if (unshared.size >= MAX_UNSHARED_COUNT) unshared.clear();
      unshared.add(key);
      return value;
    };
    const { value, isReused } = await this.local.obtain(key, this.link.signal, downloadOrCompute, store);
    if (this.isWritable && unshared.delete(key)) this.upload(key, value);
    // An upload may fail after its link has ended, and then the next link tells.
    this.remote?.lookUps.warn(this.remote.server.takeNews());
    return { value, isReused: isReused || isDownloaded, isDownloaded };
  }

  /** From the server alone. */
  async download<T extends object>(key: string): Promise<T | undefined> {
    const payload = await this.remote?.lookUps.download(key);
    return payload && codec.unpack(payload);
  }

  /** To the server alone, if this link may write. It returns at once. */
  upload(key: string, value: object): void {
    if (this.remote?.isWritable) this.remote.server.upload(key, packAlone(value));
  }
}
