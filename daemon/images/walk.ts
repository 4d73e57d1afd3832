import { closeSync, constants, fstatSync, openSync } from "node:fs";
import { dirname } from "node:path";
import { addon, type Range } from "../system/addon.js";
import { blaming, formatError } from "../system/errors.js";
import { inFolder } from "../system/files.js";
import { type Fingerprint, fingerprintOf } from "../system/fingerprint.js";
import { type Format, identify } from "./identify.js";
import { rangeOf, within } from "./range.js";

/** A file, or a member of an archive. Its range is valid only during the visit. */
export interface Piece {
  /** Of the file that holds the bytes, which for a thin archive is not the archive. */
  readonly fingerprint: Fingerprint;
  readonly member: string | undefined;
  readonly range: Range;
  readonly format: Format;
  /** Carries the walk on into a file that the visitor has unpacked from this piece. */
  walkInto(member: string, range: Range): void;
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

/** An error names the member, and calls the file `shownPath`. */
class Walk {
  readonly opened = new Map<string, Fingerprint>();

  constructor(
    private readonly visit: (piece: Piece) => void,
    private readonly shownPath: string,
  ) {}

  /** `packed` names the unpacked file that the range is in, if it is in one. */
  range(range: Range, fingerprint: Fingerprint, member: string | undefined, depth: number, packed?: string): void {
    const format = identify(range);
    if (format !== "archive") {
      const walkInto = (name: string, inner: Range): void => this.range(inner, fingerprint, name, depth + 1, name);
      this.visit({ fingerprint, member, range, format, walkInto });
      return;
    }
    if (depth >= MAX_ARCHIVE_DEPTH) throw formatError(`archives are nested more than ${MAX_ARCHIVE_DEPTH} deep`);
    const { isThin, members } = addon.readArchive(range);
    if (isThin && packed !== undefined) throw formatError("a thin archive, whose members are not packed with it");
    for (const entry of members) {
      const name = packed === undefined ? entry.name : labelOf(packed, entry.name);
      blaming(labelOf(this.shownPath, name), () => {
        if (isThin) this.path(inFolder(dirname(fingerprint.path), entry.name), name, depth + 1);
        else this.range(within(range, entry), fingerprint, name, depth + 1, packed);
      });
    }
  }

  path(file: string, member: string | undefined, depth: number): void {
    withOpenFile(file, (range, fingerprint) => {
      // A thin archive names an archive inside it once for each of that one's members.
      if (this.opened.has(fingerprint.state)) return;
      this.opened.set(fingerprint.state, fingerprint);
      this.range(range, fingerprint, member, depth);
    });
  }
}

/** Visits the file or, for an archive, each member in order. Returns the fingerprints of all the files that were opened. */
export function walkFile(path: string, visit: (piece: Piece) => void, shownPath = path): Fingerprint[] {
  const walk = new Walk(visit, shownPath);
  blaming(shownPath, () => walk.path(path, undefined, 0));
  return [...walk.opened.values()];
}

/** The same for bytes that are in no file. `path` is where a thin archive's members are looked for from. */
export function walkMemory(bytes: Uint8Array, path: string, visit: (piece: Piece) => void, shownPath: string): void {
  const fingerprint = { path, state: "", isTrusted: false };
  blaming(shownPath, () => new Walk(visit, shownPath).range(rangeOf(bytes), fingerprint, undefined, 0));
}
