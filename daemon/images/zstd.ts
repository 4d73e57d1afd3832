/** The library works on whole frames. Knowing where a frame's blocks end lets it decode a frame's start alone. */

import * as library from "@bokuweb/zstd-wasm";
import type { Range } from "../system/addon.js";
import { asBuffer } from "../system/bytes.js";
import { formatError } from "../system/errors.js";
import { readAt, slice } from "./range.js";

await library.init();

export const MAX_BLOCK_SIZE = 128 << 10;
/** Input and output must fit the library's 2 GiB of WebAssembly memory together. */
export const MAX_ZSTD_MEMORY = 1920 << 20;

const MAGIC = 0xfd2fb528;
const Descriptor = { singleSegment: 0x20, hasChecksum: 0x04 } as const;
const ONE_GIB_WINDOW = 20 << 3;
const RUN_BLOCK = 1;
const EMPTY_LAST_BLOCK = Buffer.from([1, 0, 0]);

interface FrameStart {
  readonly headerSize: number;
  /** Of the header and the blocks that were asked for. */
  readonly size: number;
  readonly isWhole: boolean;
  readonly hasChecksum: boolean;
}

export function measureFrame(frame: Range, blockCount = Number.POSITIVE_INFINITY): FrameStart {
  const start = readAt(frame, 0, 5, "zstd frame");
  if (start.readUInt32LE() !== MAGIC) throw formatError("corrupt zstd data: wrong magic number", frame.offset);
  const descriptor = start.readUInt8(4);
  const [sizeCode, dictionaryCode] = [descriptor >> 6, descriptor & 3];
  const hasWindow = !(descriptor & Descriptor.singleSegment);
  const headerSize = 5 + Number(hasWindow) + ((1 << dictionaryCode) >> 1) + (sizeCode ? 1 << sizeCode : +!hasWindow);
  let [size, isWhole] = [headerSize, false];
  for (let count = 0; count < blockCount && !isWhole; count++) {
    const block = readAt(frame, size, 3, "zstd block").readUIntLE(0, 3);
    size += 3 + (((block >> 1) & 3) === RUN_BLOCK ? 1 : block >> 3);
    isWhole = (block & 1) === 1;
  }
  const hasChecksum = isWhole && (descriptor & Descriptor.hasChecksum) !== 0;
  size += hasChecksum ? 4 : 0;
  slice(frame, 0, size, "zstd frame");
  return { headerSize, size, isWhole, hasChecksum };
}

/** Under a header of our own, which leaves the output's size to `capacity` and not to the input. */
export function decodeBlocks(frame: Range, start: FrameStart, capacity: number): Buffer {
  const header = Buffer.from([0, 0, 0, 0, start.hasChecksum ? Descriptor.hasChecksum : 0, ONE_GIB_WINDOW]);
  header.writeUInt32LE(MAGIC);
  const blocks = readAt(frame, start.headerSize, start.size - start.headerSize, "zstd frame");
  const input = Buffer.concat(start.isWhole ? [header, blocks] : [header, blocks, EMPTY_LAST_BLOCK]);
  return asBuffer(library.decompress(input, { defaultHeapSize: capacity }));
}

export function encodeFrame(bytes: Uint8Array, level: number): Uint8Array {
  if (2 * bytes.length > MAX_ZSTD_MEMORY) throw formatError(`more than the limit of ${MAX_ZSTD_MEMORY >> 21} MiB`);
  return library.compress(bytes, level);
}
