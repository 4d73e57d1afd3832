import type { Range } from "../system/addon.js";
import { readStart } from "./range.js";

export const OFFLOAD_BINARY_MAGIC = "\x10\xff\x10\xad";
export const BUNDLE_MAGIC = "__CLANG_OFFLOAD_BUNDLE__";
export const COMPRESSED_BUNDLE_MAGIC = "CCOB";

const MAGICS = [
  ["\x7fELF", "elf"],
  ["BC\xc0\xde", "bitcode"],
  ["\xde\xc0\x17\x0b", "bitcode"],
  ["!<arch>\n", "archive"],
  ["!<thin>\n", "archive"],
  [OFFLOAD_BINARY_MAGIC, "offload-binary"],
  [BUNDLE_MAGIC, "bundle"],
  [COMPRESSED_BUNDLE_MAGIC, "compressed-bundle"],
] as const;

export type Format = (typeof MAGICS)[number][1] | "unknown";

/** By the bytes themselves, since names and labels are often wrong. */
export function identify(range: Range): Format {
  const start = readStart(range, BUNDLE_MAGIC.length).toString("latin1");
  return MAGICS.find(([magic]) => start.startsWith(magic))?.[1] ?? "unknown";
}
