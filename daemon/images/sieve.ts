/** Most files in a folder or a wheel hold no device code, and their first bytes prove it. */

import type { Sieve } from "../system/addon.js";
import { startsTextBundle } from "./bundle-reader.js";
import { COFF_STARTS } from "./coff.js";
import type { Contents } from "./contents.js";
import { formatOfStart, mayStartPtx, PTX_FIRST_DIRECTIVE, START_SIZE } from "./device-image.js";
import { ALL_MAGICS, BUNDLE_MAGIC, identifyStart } from "./identify.js";

const bytesOf = (text: string): Buffer => Buffer.from(text, "latin1");

/** Passes every file in which `findContainers` can find something, and every archive and wheel. */
export const SIEVE: Sieve = {
  size: START_SIZE,
  starts: [...ALL_MAGICS, ...COFF_STARTS].map(bytesOf),
  words: [PTX_FIRST_DIRECTIVE, BUNDLE_MAGIC].map(bytesOf),
};

/** Whether a wheel's member is worth decompressing. A wheel within a wheel is not read. */
export function mayHoldDeviceCode(contents: Contents): boolean {
  const start = contents.start(64);
  const format = identifyStart(start);
  if (format !== "unknown") return format !== "zip";
  if (startsTextBundle(start) || COFF_STARTS.some((magic) => start.toString("latin1", 0, magic.length) === magic))
    return true;
  // Only a file that opens with a long comment is inflated further.
  return (
    [64, 1024, 2048].every((size) => mayStartPtx(contents.start(size))) &&
    formatOfStart(contents.start(START_SIZE)) === "ptx"
  );
}
