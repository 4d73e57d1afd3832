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

export function readRange({ origin, offset, size }: Range): Buffer {
  if (typeof origin !== "number") return asBuffer(origin).subarray(offset, offset + size);
  const bytes = Buffer.allocUnsafeSlow(size);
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
