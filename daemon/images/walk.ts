import { closeSync, constants, fstatSync, openSync } from "node:fs";
import { dirname } from "node:path";
import { addon, type Range } from "../system/addon.js";
import { blaming, formatError } from "../system/errors.js";
import { inFolder } from "../system/files.js";
import { type Fingerprint, fingerprintOf } from "../system/fingerprint.js";
import { type Format, identify } from "./identify.js";
import { within } from "./range.js";

/** A file, or a member of an archive. Its range is valid only during the visit. */
export interface Piece {
  /** Of the file that holds the bytes, which for a thin archive is not the archive. */
  readonly fingerprint: Fingerprint;
  readonly member: string | undefined;
  readonly range: Range;
  readonly format: Format;
}

const MAX_ARCHIVE_DEPTH = 8;

export function labelOf(path: string, member: string | undefined): string {
  return member === undefined ? path : `${path}(${member})`;
}

export function withOpenFile<T>(path: string, use: (range: Range, fingerprint: Fingerprint) => T): T {
  // Without O_NONBLOCK, a pipe in the file's place would hang us.
  const fd = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
  try {
    const status = fstatSync(fd);
    if (!status.isFile()) throw formatError("not a regular file");
    return use({ origin: fd, offset: 0, size: status.size }, fingerprintOf(path, status));
  } finally {
    closeSync(fd);
  }
}

/**
 * Visits the file or, for an archive, each member in order. An error names the file and member.
 * Returns the fingerprints of all the files that were opened.
 */
export function walkFile(path: string, visit: (piece: Piece) => void): Fingerprint[] {
  const opened = new Map<string, Fingerprint>();

  function walkRange(range: Range, fingerprint: Fingerprint, member: string | undefined, depth: number): void {
    const format = identify(range);
    if (format !== "archive") {
      visit({ fingerprint, member, range, format });
      return;
    }
    if (depth >= MAX_ARCHIVE_DEPTH) throw formatError(`archives are nested more than ${MAX_ARCHIVE_DEPTH} deep`);
    const { isThin, members } = addon.readArchive(range);
    for (const entry of members) {
      blaming(labelOf(path, entry.name), () => {
        if (isThin) walkPath(inFolder(dirname(fingerprint.path), entry.name), entry.name, depth + 1);
        else walkRange(within(range, entry), fingerprint, entry.name, depth + 1);
      });
    }
  }

  function walkPath(file: string, member: string | undefined, depth: number): void {
    withOpenFile(file, (range, fingerprint) => {
      // A thin archive names an archive inside it once for each of that one's members.
      if (opened.has(fingerprint.state)) return;
      opened.set(fingerprint.state, fingerprint);
      walkRange(range, fingerprint, member, depth);
    });
  }

  blaming(path, () => walkPath(path, undefined, 0));
  return [...opened.values()];
}
