import { createHash } from "node:crypto";
import { asBuffer } from "../system/bytes.js";

/**
 * entry    = magic version checksum payload
 * magic    = "OFLK"
 * version  = u32, little-endian
 * checksum = SHA-256 of the key's hex digits and the payload, so an entry under another name is damaged too
 * payload  = one msgpack value
 */
export const CACHE_VERSION = 1;

const PREFIX = Buffer.from([...Buffer.from("OFLK"), CACHE_VERSION, 0, 0, 0]);
export const HEADER_SIZE = PREFIX.length + 32;

export function entryHeader(key: string, payload: Uint8Array): Buffer {
  return Buffer.concat([PREFIX, createHash("sha256").update(key).update(payload).digest()]);
}

/** Nothing for an entry that is damaged, cut short or of another version. */
export function entryPayload(key: string, entry: Uint8Array): Uint8Array | undefined {
  const payload = entry.subarray(HEADER_SIZE);
  return asBuffer(entry).subarray(0, HEADER_SIZE).equals(entryHeader(key, payload)) ? payload : undefined;
}
