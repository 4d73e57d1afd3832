import { hash } from "node:crypto";
import { addon } from "../system/addon.js";
import { littleEndian64 } from "../system/bytes.js";
import { formatError } from "../system/errors.js";
import { pooled } from "../system/pool.js";
import { COMPRESSED_BUNDLE_MAGIC } from "./identify.js";

export const DEFAULT_COMPRESSION_LEVEL = 3;
export const ZSTD_METHOD = 1;
/** The frame must fit a Buffer even if nothing shrinks. */
const MAX_SIZE = 3.9 * 2 ** 30;

/** Version 2 has sizes of 32 bits, and version 3 of 64. */
export function compressBundle(pieces: readonly Uint8Array[], version: 2 | 3, level: number): Uint8Array {
  if (pieces.reduce((size, piece) => size + piece.length, 0) > MAX_SIZE)
    throw formatError("more than the limit of 3.9 GiB");
  const bundle = Buffer.concat(pieces);
  const frame = addon.encodeZstd(bundle, level);
  const sizeWidth = version === 2 ? 4 : 8;
  const sizes = [16 + 2 * sizeWidth + frame.length, bundle.length].map((size) =>
    littleEndian64(size).subarray(0, sizeWidth),
  );
  const start = Buffer.from([...Buffer.from(COMPRESSED_BUNDLE_MAGIC), version, 0, ZSTD_METHOD, 0]);
  return Buffer.concat([start, ...sizes, hash("md5", bundle, "buffer").subarray(0, 8), frame]);
}

export const compressBundleInPool = pooled(import.meta.url, compressBundle);
