import type { OffloadKind } from "../../client/results.js";
import { addon, type Range } from "../system/addon.js";
import { alignUp, Chunks, littleEndian64 } from "../system/bytes.js";
import { required } from "../system/collections.js";
import { canonicalArch, type Target } from "../targets/target.js";
import { OFFLOAD_BINARY_MAGIC } from "./identify.js";
import { within } from "./range.js";
import { buildStringTable } from "./string-table.js";

export type { OffloadKind };

export const OFFLOAD_SECTION = ".llvm.offloading";
export const ImageKind = { object: 1, bitcode: 2 } as const;
/** On an entry of version 2 that holds strings and no image. */
const ENTRY_IS_METADATA = 1;

/** HIP was 3 up to LLVM 20, and the format's version did not change with it. */
const KIND_BY_CODE: Readonly<Record<number, OffloadKind>> = { 1: "openmp", 2: "cuda", 3: "hip", 4: "hip", 8: "sycl" };

export interface OffloadImage extends Target {
  readonly kind: OffloadKind | null;
  readonly kindCode: number;
  readonly features: string;
  readonly range: Range;
}

/** The images of OffloadBinaries that stand end to end. */
export function readOffloadImages(range: Range): OffloadImage[] {
  const entries = addon
    .readOffloadBinaries(range)
    .filter(({ version, flags }) => version === 1 || !(flags & ENTRY_IS_METADATA));
  return entries.map((entry) => {
    const strings = new Map(entry.strings);
    return {
      triple: strings.get("triple") ?? "",
      arch: canonicalArch(strings.get("arch") ?? ""),
      features: strings.get("feature") ?? "",
      kind: KIND_BY_CODE[entry.offloadKind] ?? null,
      kindCode: entry.offloadKind,
      range: within(range, entry),
    };
  });
}

export interface OffloadBinaryContents {
  readonly version: 1 | 2;
  readonly imageKind: number;
  readonly offloadKindCode: number;
  readonly strings: readonly (readonly [key: string, value: string])[];
  readonly image: Uint8Array;
}

const HEADER_SIZE = 32;
const ENTRY_SIZE = 40;

export function writeOffloadBinary(contents: OffloadBinaryContents): { pieces: Uint8Array[]; imageOffset: number } {
  const { version, strings, image } = contents;
  const { table, offsets } = buildStringTable(strings.flat(), "utf8");
  const pairsOffset = HEADER_SIZE + ENTRY_SIZE;
  const tableOffset = pairsOffset + strings.length * (version === 1 ? 16 : 24);
  const imageOffset = alignUp(tableOffset + table.length, 8);

  const header = littleEndian64(0, alignUp(imageOffset + image.length, 8), HEADER_SIZE, version === 1 ? ENTRY_SIZE : 1);
  header.write(OFFLOAD_BINARY_MAGIC, "latin1");
  header.writeUInt32LE(version, 4);
  const entry = littleEndian64(0, pairsOffset, strings.length, imageOffset, image.length);
  entry.writeUInt16LE(contents.imageKind, 0);
  entry.writeUInt16LE(contents.offloadKindCode, 2);
  const pairs = strings.map((pair) => {
    const positions = pair.map((text) => tableOffset + required(offsets.get(text)));
    return littleEndian64(...positions, ...(version === 1 ? [] : [Buffer.byteLength(pair[1])]));
  });

  const file = new Chunks();
  file.append([header, entry, ...pairs, table]);
  file.append([image], 8);
  file.append([], 8);
  return { pieces: file.pieces, imageOffset };
}
