import { createHash } from "node:crypto";
import { closeSync, openSync, readSync } from "node:fs";
import { hostname } from "node:os";
import { blaming } from "../system/errors.js";
import { currentState, type Fingerprint, fingerprintOf } from "../system/fingerprint.js";
import { pooled } from "../system/pool.js";
import { type Cache, cacheKey } from "./cache.js";

export interface DigestedFile {
  readonly digest: string;
  readonly fingerprint: Fingerprint;
}

const CHUNK_SIZE = 256 << 10;
/** Smaller files are read again faster than a stored digest is found. */
const WORTH_STORING_SIZE = 1 << 20;

function digestFile(path: string): DigestedFile & { size: number } {
  return blaming(path, () => {
    const fd = openSync(path, "r");
    try {
      const fingerprint = fingerprintOf(path);
      const hash = createHash("sha256");
      const chunk = Buffer.allocUnsafe(CHUNK_SIZE);
      let size = 0;
      for (let count = readSync(fd, chunk); count > 0; count = readSync(fd, chunk)) {
        hash.update(chunk.subarray(0, count));
        size += count;
      }
      return { digest: hash.digest("hex"), fingerprint, size };
    } finally {
      closeSync(fd);
    }
  });
}

export const digestFileInPool = pooled(import.meta.url, digestFile);

const inFlight = new Map<string, Promise<DigestedFile>>();

/** The digest of a tool or library, which may be 100 MB, read again only when `stat` cannot vouch for it. */
export function digestOfFile(cache: Cache, path: string): DigestedFile | Promise<DigestedFile> {
  const state = currentState(path);
  // Device and inode numbers mean nothing on another host.
  const key = cacheKey("file digest", hostname(), state);
  const found = (digest: string): DigestedFile => ({ digest, fingerprint: { path, state, isTrusted: true } });
  const known = cache.peek<string>(key);
  if (known) return found(known);

  const find = async (): Promise<DigestedFile> => {
    const stored = await cache.load<string>(key);
    if (stored) return found(stored);
    const { digest, fingerprint, size } = await digestFileInPool(path);
    if (fingerprint.isTrusted && fingerprint.state === state) cache.put(key, digest, size >= WORTH_STORING_SIZE);
    return { digest, fingerprint };
  };
  if (!fingerprintOf(path).isTrusted) return find();
  const work = inFlight.get(key) ?? find().finally(() => inFlight.delete(key));
  inFlight.set(key, work);
  return work;
}
