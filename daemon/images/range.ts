import { readSync } from "node:fs";
import type { Range } from "../system/addon.js";
import { asBuffer } from "../system/bytes.js";
import { formatError } from "../system/errors.js";

const MAX_READ_SIZE = 1 << 30;

export function rangeOf(bytes: Uint8Array): Range {
  return { origin: bytes, offset: 0, size: bytes.length };
}

/** `part` counts from the origin's start, as the addon's results do. */
export function within({ origin }: Range, { offset, size }: { offset: number; size: number }): Range {
  return { origin, offset, size };
}

/** The start of `spare`, if it is large enough. Fresh memory costs more than the read that fills it. */
export function roomFor(size: number, spare?: Buffer): Buffer {
  return spare && size <= spare.length ? spare.subarray(0, size) : Buffer.allocUnsafeSlow(size);
}

export function readRange(range: Range): Buffer {
  return readRangeInto(range, undefined);
}

export function readRangeInto({ origin, offset, size }: Range, spare: Buffer | undefined): Buffer {
  if (typeof origin !== "number") return asBuffer(origin).subarray(offset, offset + size);
  const bytes = roomFor(size, spare);
  for (let done = 0; done < size; ) {
    const count = readSync(origin, bytes, done, Math.min(size - done, MAX_READ_SIZE), offset + done);
    if (count === 0) throw formatError("truncated while being read", offset + done);
    done += count;
  }
  return bytes;
}

/** As many of the first `size` bytes as there are. */
export function readStart(range: Range, size: number): Buffer {
  return readRange({ ...range, size: Math.min(size, range.size) });
}

/** `at` counts from the range's start. `what` names the part in the error, should it not fit. */
export function slice(range: Range, at: number, size: number, what: string): Range {
  if (size < 0 || at + size > range.size) throw noRoom(what, range.offset + Math.min(at, range.size));
  return { origin: range.origin, offset: range.offset + at, size };
}

export function noRoom(what: string, offset: number): Error {
  return formatError(`truncated or corrupt: no room for the ${what}`, offset);
}

export function readAt(range: Range, at: number, size: number, what: string): Buffer {
  return readRange(slice(range, at, size, what));
}

export function restOf({ origin, offset, size }: Range, at: number): Range {
  return { origin, offset: offset + at, size: size - at };
}

const ZEROS = Buffer.alloc(4096);

/** Linkers pad between the containers that they join. */
export function skipZeros(range: Range): Range {
  for (let rest = range; ; rest = restOf(rest, ZEROS.length)) {
    const chunk = readStart(rest, ZEROS.length);
    if (chunk.equals(ZEROS)) continue;
    let first = 0;
    while (chunk[first] === 0) first++;
    return restOf(rest, first);
  }
}

/** Inexact past 2^53, where any size or offset is out of bounds anyway. */
export function readU64(bytes: Buffer, at: number): number {
  return bytes.readUInt32LE(at) + bytes.readUInt32LE(at + 4) * 2 ** 32;
}

/** Text up to a NUL or the end. */
export function cString(bytes: Buffer, at: number, encoding: "latin1" | "utf8" = "latin1"): string {
  const end = bytes.indexOf(0, at);
  return bytes.toString(encoding, at, end < 0 ? bytes.length : end);
}
