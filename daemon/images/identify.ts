import type { Range } from "../system/addon.js";
import { readStart } from "./range.js";

export const OFFLOAD_BINARY_MAGIC = "\x10\xff\x10\xad";
export const BUNDLE_MAGIC = "__CLANG_OFFLOAD_BUNDLE__";
export const COMPRESSED_BUNDLE_MAGIC = "CCOB";
export const FATBIN_MAGIC = "\x50\xed\x55\xba";

const MAGICS = [
  ["\x7fELF", "elf"],
  ["BC\xc0\xde", "bitcode"],
  ["\xde\xc0\x17\x0b", "bitcode"],
  ["!<arch>\n", "archive"],
  ["!<thin>\n", "archive"],
  [OFFLOAD_BINARY_MAGIC, "offload-binary"],
  [BUNDLE_MAGIC, "bundle"],
  [COMPRESSED_BUNDLE_MAGIC, "compressed-bundle"],
  [FATBIN_MAGIC, "fatbin"],
  ["\x03\x02\x23\x07", "spirv"],
  ["PK\x03\x04", "zip"],
] as const;

export const ALL_MAGICS: readonly string[] = MAGICS.map(([magic]) => magic);

export type Format = (typeof MAGICS)[number][1] | "unknown";

export function identifyStart(bytes: Buffer): Format {
  const start = bytes.toString("latin1", 0, BUNDLE_MAGIC.length);
  return MAGICS.find(([magic]) => start.startsWith(magic))?.[1] ?? "unknown";
}

/** By the bytes themselves, since names and labels are often wrong. */
export function identify(range: Range): Format {
  return identifyStart(readStart(range, BUNDLE_MAGIC.length));
}
