import { once } from "node:events";
import { LRUCache } from "lru-cache";
import { Packr } from "msgpackr/pack";
import { digestOf } from "../system/bytes.js";
import { isOnLocalDisk } from "../system/fingerprint.js";
import { installation } from "../system/installation.js";
import { log } from "../system/log.js";
import { disk, hasEntry, type StoredEntry } from "./disk.js";
import { Statistics } from "./statistics.js";

export interface Obtained<T> {
  readonly value: T;
  /** True if this request did not do the work. */
  readonly isReused: boolean;
}

interface Remembered {
  readonly value: unknown;
  /** When the entry on disk was last marked as used. */
  markedAt: number;
}

const MEMORY_SIZE = 48 << 20;
const WRITE_DELAY_MS = 250;
const MARK_INTERVAL_MS = 60_000;

export const codec = new Packr({ useRecords: false, int64AsType: "number" });

/** A copy, since the packer's buffer is shared and would cross to the pool whole. */
export function packAlone(value: unknown): Uint8Array {
  return new Uint8Array(codec.pack(value));
}

/** `parts` must hold all that shapes the value. Another build of offlink may shape it differently. */
export function cacheKey(kind: string, ...parts: unknown[]): string {
  return digestOf(JSON.stringify([installation.buildId, kind, parts]));
}

/** Results by content: recent ones in memory, and all in the cache folder. Values are never changed. */
export class Cache {
  readonly statistics: Statistics;
  /** The cap of the latest request. */
  sizeLimit = Number.POSITIVE_INFINITY;
  /** Called when a request starts to wait for the work of another, which its signal names. */
  onWait: (worker: AbortSignal) => void = () => {};

  private readonly memory = new LRUCache<string, Remembered>({ maxSize: MEMORY_SIZE });
  private readonly inFlight = new Map<string, { work: Promise<Obtained<unknown>>; signal: AbortSignal }>();
  private wanted: { keys: string[]; payloads: Promise<(Uint8Array | undefined)[]> } | undefined;
  /** Unknown while there is no folder. */
  private isLocal: boolean | undefined;
  private unwritten: StoredEntry[] = [];
  private unmarked: string[] = [];
  private writeTimer: NodeJS.Timeout | undefined;
  private unpacked: { key: string; value: object }[] = [];
  private packTimer: NodeJS.Timeout | undefined;
  private writing: Promise<void> = Promise.resolve();

  /** With an empty `folder`, nothing outlives the process. */
  constructor(readonly folder: string) {
    this.statistics = new Statistics(folder);
  }

  /** Looks in memory alone. */
  peek<T>(key: string): T | undefined {
    const remembered = this.memory.get(key);
    if (remembered && Date.now() - remembered.markedAt > MARK_INTERVAL_MS) {
      remembered.markedAt = Date.now();
      this.unmarked.push(key);
    }
    return remembered?.value as T | undefined;
  }

  async get<T>(key: string): Promise<T | undefined> {
    return this.peek<T>(key) ?? (await this.load<T>(key));
  }

  /** Looks on disk alone, for an entry that another process may have replaced. */
  async load<T>(key: string): Promise<T | undefined> {
    const payload = this.mayBeOnDisk(key) ? await this.read(key) : undefined;
    if (!payload) return undefined;
    const value: T = codec.unpack(payload);
    this.memory.set(key, { value, markedAt: Date.now() }, { size: payload.length });
    return value;
  }

  /** Returns at once, and writes a little later. */
  put(key: string, value: object | string, isWorthStoring = true): void {
    const payload = packAlone(value);
    this.memory.set(key, { value, markedAt: Date.now() }, { size: payload.length });
    if (!this.folder || !isWorthStoring) return;
    this.unwritten.push({ key, payload });
    this.writeTimer ??= setTimeout(() => this.flushPacked(), WRITE_DELAY_MS);
  }

  /** For a large value that is quickly made again from other entries. No link waits while it is packed or written. */
  putLater(key: string, value: { readonly bytes: Uint8Array }): void {
    this.memory.set(key, { value, markedAt: Date.now() }, { size: value.bytes.length + 1 });
    if (!this.folder) return;
    this.unpacked.push({ key, value });
    this.packTimer ??= setTimeout(() => this.flush(), WRITE_DELAY_MS);
  }

  /** The stored value, or else what `compute` gives. Requests for one key at one time share the work. */
  async obtain<T extends object | string>(
    key: string,
    signal: AbortSignal,
    compute: () => Promise<T>,
    store = (value: T): void => this.put(key, value),
  ): Promise<Obtained<T>> {
    const known = this.peek<T>(key);
    if (known !== undefined) return { value: known, isReused: true };

    for (let shared = this.inFlight.get(key); shared; shared = this.inFlight.get(key)) {
      if (shared.signal !== signal) this.onWait(shared.signal);
      // If the other request fails or is cancelled, this one does the work and reports in its own terms.
      const outcome = await untilAborted(
        shared.work.catch(() => undefined),
        signal,
      );
      if (outcome) return { value: outcome.value as T, isReused: true };
    }
    const work = this.loadOrCompute(key, compute, store).finally(() => this.inFlight.delete(key));
    this.inFlight.set(key, { work, signal });
    return work;
  }

  /** Resolves when all that was put so far is on disk. It never fails. */
  flush(): Promise<void> {
    clearTimeout(this.packTimer);
    this.packTimer = undefined;
    for (const { key, value } of this.unpacked.splice(0)) this.unwritten.push({ key, payload: packAlone(value) });
    return this.flushPacked();
  }

  /** The same, less what came by `putLater`. */
  flushPacked(): Promise<void> {
    clearTimeout(this.writeTimer);
    this.writeTimer = undefined;
    const [entries, usedKeys] = [this.unwritten.splice(0), this.unmarked.splice(0)];
    if (!this.folder || entries.length + usedKeys.length === 0) return this.writing;
    this.writing = this.writing.then(async () => {
      const failures = await disk
        .writeEntries(this.folder, entries, usedKeys, this.sizeLimit)
        .catch(() => entries.length);
      this.statistics.add("failedWrites", failures);
      if (failures > 0) log(`could not store ${failures} of ${entries.length} cache entries`);
    });
    return this.writing;
  }

  async measure(): Promise<{ entries: number; bytes: number }> {
    return this.folder ? disk.measure(this.folder) : { entries: 0, bytes: 0 };
  }

  /** Returns how many entries could not be removed. */
  async clear(): Promise<number> {
    await this.flush();
    this.forgetMemory();
    return this.folder ? (await disk.trim(this.folder, 0)).entries : 0;
  }

  /** Drops at least `size` bytes of the entries that were used longest ago. */
  forgetMemory(size = Number.POSITIVE_INFINITY): void {
    const before = this.memory.calculatedSize;
    while (this.memory.size > 0 && before - this.memory.calculatedSize < size) this.memory.pop();
  }

  private async loadOrCompute<T extends object | string>(
    key: string,
    compute: () => Promise<T>,
    store: (value: T) => void,
  ): Promise<Obtained<T>> {
    const stored = await this.load<T>(key);
    if (stored !== undefined) return { value: stored, isReused: true };
    const value = await compute();
    store(value);
    return { value, isReused: false };
  }

  /** A miss costs far less here than in the pool, unless a file server has to be asked. */
  private mayBeOnDisk(key: string): boolean {
    this.isLocal ??= isOnLocalDisk(this.folder);
    return this.isLocal === false || (this.isLocal === true && hasEntry(this.folder, key));
  }

  /** Keys that are asked for together go to the pool together. */
  private async read(key: string): Promise<Uint8Array | undefined> {
    if (!this.wanted) {
      const keys: string[] = [];
      const payloads = new Promise((resolve) => process.nextTick(resolve)).then(() => {
        this.wanted = undefined;
        return disk.readEntries(this.folder, keys).catch(() => []);
      });
      this.wanted = { keys, payloads };
    }
    const index = this.wanted.keys.push(key) - 1;
    return (await this.wanted.payloads)[index];
  }
}

const abortions = new WeakMap<AbortSignal, Promise<unknown>>();

async function untilAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  signal.throwIfAborted();
  if (!abortions.has(signal)) abortions.set(signal, once(signal, "abort"));
  await Promise.race([work, abortions.get(signal)]);
  signal.throwIfAborted();
  return work;
}
