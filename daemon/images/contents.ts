/** Bytes that may be stored compressed, and are decompressed only as far as somebody reads. */

import { createRequire } from "node:module";
import { promisify } from "node:util";
import * as zlib from "node:zlib";
import { addon, type Range } from "../system/addon.js";
import { errorCode, formatError } from "../system/errors.js";
import type { Budget } from "./budget.js";
import { rangeOf, readRange, readRangeInto, readStart, roomFor, slice } from "./range.js";

export interface Contents {
  readonly size: number;
  readonly isCompressed: boolean;
  /** The bytes as they are stored. Compressed contents share them with their parts. */
  readonly stored: Range;
  /** As many of the first `size` bytes as there are. */
  start(size: number): Buffer;
  /** The bytes may be put in `spare`, and then last only until its next use. */
  open(spare?: Buffer): Range;
  /** The caller has checked the bounds. */
  part(at: number, size: number): Contents;
}

export class Plain implements Contents {
  readonly isCompressed = false;
  readonly size: number;

  constructor(readonly stored: Range) {
    this.size = stored.size;
  }

  start(size: number): Buffer {
    return readStart(this.stored, size);
  }

  open(spare?: Buffer): Range {
    return spare ? rangeOf(readRangeInto(this.stored, spare)) : this.stored;
  }

  part(at: number, size: number): Contents {
    return new Plain(slice(this.stored, at, size, "entry"));
  }
}

export type Method = "zlib" | "deflate" | "zstd" | "lz4";

/** The most that each method can shrink its input. */
const MAX_RATIO: Readonly<Record<Method, number>> = { zlib: 1032, deflate: 1032, zstd: 32768, lz4: 255 };
/** What a Buffer holds in Node 20, less a spare byte that shows a stream to be too long. */
const MAX_SIZE = 2 ** 32 - 2;
/** A reader that comes back for more gets this many times as much, so that little is decoded twice. */
const GROWTH = 4;
/** For the first look into each of a wheel's thousands of members. */
const SPARE_INPUT = Buffer.allocUnsafeSlow(16 << 10);

/** More than enough deflated bytes to give `size` plain ones, for any encoder that stores what it cannot shrink. */
function deflatedBound(size: number): number {
  return size + Math.ceil(size / 8) + 1024;
}

/** One chunk for a whole stream spares a copy. The least comes from Node's pool, and holds what a first look inflates. */
function chunkSizeFor(size: number): number {
  return Math.max(Buffer.poolSize / 2 - 1, size + 1);
}

export class Compressed implements Contents {
  readonly isCompressed = true;
  private decoded: Buffer = Buffer.alloc(0);
  private streamSize = 0;

  constructor(
    private readonly method: Method,
    readonly stored: Range,
    readonly size: number,
    private readonly budget: Budget,
  ) {
    if (size > stored.size * MAX_RATIO[method]) throw this.corrupt(`it cannot hold the ${size} bytes that it claims`);
  }

  start(size: number): Buffer {
    const wanted = Math.min(size, this.size);
    if (wanted > this.decoded.length) {
      this.decoded = this.decodeChecked(Math.min(this.size, Math.max(wanted, GROWTH * this.decoded.length)));
    }
    return this.decoded.subarray(0, wanted);
  }

  open(spare?: Buffer): Range {
    return rangeOf(spare ? this.decodeChecked(this.size, spare) : this.start(this.size));
  }

  part(at: number, size: number): Contents {
    const start = (count: number): Buffer => this.start(at + Math.min(count, size)).subarray(at);
    return {
      size,
      isCompressed: true,
      stored: this.stored,
      start,
      open: () => rangeOf(start(size)),
      part: (innerAt, innerSize) => this.part(at + innerAt, innerSize),
    };
  }

  /** Inflates a raw deflate stream on another thread, for `open` to return. A damaged one is left for `open` to explain. */
  async preload(): Promise<void> {
    if (this.decoded.length === this.size) return;
    this.reserve(this.size);
    const options = { maxOutputLength: this.size, chunkSize: chunkSizeFor(this.size) };
    const bytes = await promisify(zlib.inflateRaw)(readRange(this.stored), options).catch(() => undefined);
    if (bytes?.length === this.size) this.decoded = bytes;
  }

  /** How many of the stored bytes the stream takes, where no header tells. */
  storedSize(): number {
    this.open();
    return this.streamSize;
  }

  private corrupt(what: string): Error {
    return formatError(`corrupt ${this.method} data: ${what}`, this.stored.offset);
  }

  private decodeChecked(wanted: number, spare?: Buffer): Buffer {
    let bytes: Buffer;
    try {
      bytes = this.decode(wanted, spare);
    } catch (error) {
      throw this.method === "zstd" || errorCode(error) === "EFORMAT"
        ? error
        : this.corrupt("it cannot be decompressed");
    }
    if (bytes.length < wanted || bytes.length > this.size) throw this.corrupt("its size is not the stated one");
    return bytes;
  }

  private reserve(size: number): void {
    if (size > MAX_SIZE) throw formatError("decompresses to more than the limit of 4 GiB", this.stored.offset);
    this.budget.addDecompressed(size, this.stored.offset);
  }

  /** May give more than is wanted. */
  private decode(wanted: number, spare?: Buffer): Buffer {
    if (this.method === "zstd") return this.decodeZstd(wanted, spare);
    return this.method === "lz4" ? this.decodeLz4() : this.inflate(wanted);
  }

  private decodeZstd(wanted: number, spare?: Buffer): Buffer {
    this.reserve(wanted);
    const output = roomFor(wanted + Number(wanted === this.size), spare);
    const { size, frameSize } = addon.decodeZstd(this.stored, output);
    this.streamSize = frameSize;
    return output.subarray(0, size);
  }

  private decodeLz4(): Buffer {
    this.reserve(this.size);
    const { uncompressSync }: typeof import("lz4-napi") = createRequire(import.meta.url)("lz4-napi");
    const sizePrefix = Buffer.alloc(4);
    sizePrefix.writeUInt32LE(this.size);
    return uncompressSync(Buffer.concat([sizePrefix, readRange(this.stored)]));
  }

  private inflate(wanted: number): Buffer {
    const input = { ...this.stored, size: Math.min(this.stored.size, deflatedBound(wanted)) };
    const capacity = Math.min(this.size, input.size * MAX_RATIO[this.method]);
    this.reserve(capacity);
    const isWhole = wanted === this.size;
    const inflateSync = this.method === "zlib" ? zlib.inflateSync : zlib.inflateRawSync;
    const { buffer, engine } = inflateSync(readRangeInto(input, SPARE_INPUT), {
      info: true,
      maxOutputLength: capacity,
      chunkSize: chunkSizeFor(wanted),
      finishFlush: isWhole ? zlib.constants.Z_FINISH : zlib.constants.Z_SYNC_FLUSH,
    }) as unknown as { buffer: Buffer; engine: zlib.Zlib };
    if (isWhole) this.streamSize = engine.bytesWritten;
    // A start that is the whole output leaves the stream's end unchecked.
    return isWhole ? buffer : buffer.subarray(0, this.size - 1);
  }
}

/** An offset within decompressed or decoded bytes means nothing in the file, so the error also says where they are. */
export function inside<T>(what: string, offset: number, read: () => T): T {
  try {
    return read();
  } catch (error) {
    if (errorCode(error) !== "EFORMAT") throw error;
    throw formatError(`${(error as Error).message}, in the ${what}`, offset);
  }
}
