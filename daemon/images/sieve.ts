/** Most files in a folder or a wheel hold no device code, and their first bytes prove it. */

import type { Mark } from "../system/addon.js";
import { startsTextBundle, TEXT_BUNDLE_REACH } from "./bundle-reader.js";
import { COFF_STARTS } from "./coff.js";
import type { Contents } from "./contents.js";
import { formatOfStart, mayStartPtx, PTX_FIRST_DIRECTIVE, START_SIZE } from "./device-image.js";
import { ALL_MAGICS, BUNDLE_MAGIC, identifyStart } from "./identify.js";

function markOf(text: string, reach = text.length): Mark {
  return { bytes: Buffer.from(text, "latin1"), reach };
}

/** Every file in which `findContainers` can find something has one of these, as has every archive and wheel. */
export const MARKS: readonly Mark[] = [
  ...[...ALL_MAGICS, ...COFF_STARTS].map((magic) => markOf(magic)),
  markOf(BUNDLE_MAGIC, TEXT_BUNDLE_REACH),
  markOf(PTX_FIRST_DIRECTIVE, START_SIZE),
];

/** Whether a wheel's member is worth decompressing. A wheel within a wheel is not read. */
export function mayHoldDeviceCode(contents: Contents): boolean {
  const start = contents.start(TEXT_BUNDLE_REACH);
  const format = identifyStart(start);
  if (format !== "unknown") return format !== "zip";
  if (startsTextBundle(start) || COFF_STARTS.some((magic) => start.toString("latin1", 0, magic.length) === magic))
    return true;
  // Only a file that opens with a long comment is inflated further.
  return (
    [start.length, 1024, 2048].every((size) => mayStartPtx(contents.start(size))) &&
    formatOfStart(contents.start(START_SIZE)) === "ptx"
  );
}
