/** For entries that would show the values of variables. Only someone who knows those values can read them. */

import { createCipheriv, createDecipheriv, randomBytes } from "node:crypto";
import { type Cache, cacheKey, codec } from "./cache.js";

interface Sealed {
  readonly counter: Uint8Array;
  readonly bytes: Uint8Array;
}

/** The entry's checksum already guards against damage. */
const CIPHER = "aes-256-ctr";

const opened = new WeakMap<Sealed, unknown>();

/** `secret` is a cache key that rests on the variables. The entry's name is derived from it, and so does not give it away. */
export async function getSealed<T>(cache: Cache, secret: string): Promise<T | undefined> {
  const sealed = await cache.get<Sealed>(cacheKey("sealed", secret));
  if (!sealed) return undefined;
  if (!opened.has(sealed))
    opened.set(
      sealed,
      codec.unpack(createDecipheriv(CIPHER, Buffer.from(secret, "hex"), sealed.counter).update(sealed.bytes)),
    );
  return opened.get(sealed) as T;
}

export function putSealed(cache: Cache, secret: string, value: object): void {
  const counter = randomBytes(16);
  const bytes = createCipheriv(CIPHER, Buffer.from(secret, "hex"), counter).update(codec.pack(value));
  cache.put(cacheKey("sealed", secret), { counter, bytes } satisfies Sealed);
}
