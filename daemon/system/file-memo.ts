import { LRUCache } from "lru-cache";
import { allInOrder, required, unique } from "./collections.js";
import { type Fingerprint, findChanged } from "./fingerprint.js";

export interface Derived<T> {
  readonly value: T;
  /** Every file that was read for it. */
  readonly fingerprints: readonly Fingerprint[];
  /** Roughly the bytes of memory that the value holds. */
  readonly weight: number;
}

const MAX_WEIGHT = 32 << 20;
/** Enough batches to keep the pool's threads busy, and few enough that the trips there cost little. */
const BATCH_COUNT = 8;
const MIN_BATCH_SIZE = 16;

/** Remembers what was derived from files for as long as `stat` proves them unchanged. */
export class FileMemo<T> {
  private readonly known = new LRUCache<string, Derived<T>>({
    maxSize: MAX_WEIGHT,
    sizeCalculation: ({ weight }) => weight + 400,
  });

  constructor(private readonly derive: (paths: string[]) => Promise<Derived<T>[]>) {}

  /** The paths are absolute. */
  async getAll(paths: readonly string[]): Promise<Derived<T>[]> {
    const found = new Map<string, Derived<T>>();
    const stale: string[] = [];
    for (const path of unique(paths)) {
      const known = this.known.get(path);
      if (known?.fingerprints.every(({ isTrusted }) => isTrusted)) found.set(path, known);
      else stale.push(path);
    }
    const changed = findChanged([...found.values()].flatMap(({ fingerprints }) => fingerprints));
    for (const [path, { fingerprints }] of changed.size > 0 ? found : []) {
      if (fingerprints.some((fingerprint) => changed.has(fingerprint))) stale.push(path);
    }

    const batchSize = Math.max(MIN_BATCH_SIZE, Math.ceil(stale.length / BATCH_COUNT));
    const batches: Promise<Derived<T>[]>[] = [];
    for (let start = 0; start < stale.length; start += batchSize) {
      batches.push(this.derive(stale.slice(start, start + batchSize)));
    }
    for (const [index, derived] of (await allInOrder(batches)).flat().entries()) {
      found.set(required(stale[index]), derived);
      this.known.set(required(stale[index]), derived);
    }
    return paths.map((path) => required(found.get(path)));
  }
}
