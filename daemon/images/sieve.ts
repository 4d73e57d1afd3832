/** Most files in a folder or a wheel hold no device code, as their names or their first bytes show. */

import type { Mark, Sieve } from "../system/addon.js";
import { startsTextBundle, TEXT_BUNDLE_REACH } from "./bundle-reader.js";
import { COFF_STARTS } from "./coff.js";
import type { Contents } from "./contents.js";
import { formatOfStart, mayStartPtx, PTX_FIRST_DIRECTIVE, START_SIZE } from "./device-image.js";
import { ALL_MAGICS, BUNDLE_MAGIC, identifyStart } from "./identify.js";

function markOf(text: string, reach = text.length): Mark {
  return { bytes: Buffer.from(text, "latin1"), reach };
}

export const SIEVE: Sieve = {
  // Nine in ten of a package's files. Opening them would take longer than all else.
  endings: ".h .hpp .cuh .inl .py .pyi .pyc .md .rst .html .json".split(" "),
  // Every file in which `findContainers` can find something has one of these, as has every archive and wheel.
  marks: [
    ...[...ALL_MAGICS, ...COFF_STARTS].map((magic) => markOf(magic)),
    markOf(BUNDLE_MAGIC, TEXT_BUNDLE_REACH),
    markOf(PTX_FIRST_DIRECTIVE, START_SIZE),
  ],
};

export function isNamedAsText(name: string): boolean {
  return SIEVE.endings.some((ending) => name.endsWith(ending));
}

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
