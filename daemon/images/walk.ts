import { closeSync, constants, fstatSync, openSync } from "node:fs";
import { dirname } from "node:path";
import { addon, type Range } from "../system/addon.js";
import { blaming, formatError, Handoff } from "../system/errors.js";
import { inFolder, isFile } from "../system/files.js";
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
}

export interface OpenFile {
  readonly range: Range;
  readonly fingerprint: Fingerprint;
  close(): void;
}

const MAX_ARCHIVE_DEPTH = 8;

export function labelOf(path: string, member: string | undefined): string {
  return member === undefined ? path : `${path}(${member})`;
}

export function openFile(path: string): OpenFile {
  // Without O_NONBLOCK, a pipe in the file's place would hang us.
  const fd = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
  const close = (): void => closeSync(fd);
  try {
    const status = fstatSync(fd);
    if (!status.isFile()) throw formatError("not a regular file");
    return { range: { origin: fd, offset: 0, size: status.size }, fingerprint: fingerprintOf(path, status), close };
  } catch (error) {
    close();
    throw error;
  }
}

export function withOpenFile<T>(path: string, use: (range: Range, fingerprint: Fingerprint) => T): T {
  const { range, fingerprint, close } = openFile(path);
  try {
    return use(range, fingerprint);
  } finally {
    close();
  }
}

/** Visits a file or, for an archive, each member in order. */
export class Walk {
  private readonly opened = new Map<string, Fingerprint>();

  /** `attempt` runs the visit of each member, and decides what becomes of its error. */
  constructor(
    private readonly visit: (piece: Piece) => void,
    private readonly attempt: (member: string, action: () => void) => void,
  ) {}

  /** Of all the files that were read. */
  get fingerprints(): Fingerprint[] {
    return [...this.opened.values()];
  }

  file(range: Range, fingerprint: Fingerprint, member?: string, depth = 0): void {
    // A thin archive names an archive inside it once for each of that one's members.
    if (this.opened.has(fingerprint.state)) return;
    this.opened.set(fingerprint.state, fingerprint);
    this.range(range, fingerprint, member, depth);
  }

  /** A file that the caller has unpacked from the one with this fingerprint. */
  unpacked(range: Range, fingerprint: Fingerprint, member: string): void {
    this.range(range, fingerprint, member, 1, member);
  }

  /** `packed` names the unpacked file that the range is in, if it is in one. */
  private range(
    range: Range,
    fingerprint: Fingerprint,
    member: string | undefined,
    depth: number,
    packed?: string,
  ): void {
    const format = identify(range);
    if (format !== "archive") {
      this.visit({ fingerprint, member, range, format });
      return;
    }
    if (depth >= MAX_ARCHIVE_DEPTH) throw formatError(`archives are nested more than ${MAX_ARCHIVE_DEPTH} deep`);
    const { isThin, members } = addon.readArchive(range);
    if (isThin && packed !== undefined) throw formatError("a thin archive, whose members are not packed with it");
    for (const entry of members) {
      const name = packed === undefined ? entry.name : labelOf(packed, entry.name);
      this.attempt(name, () => {
        if (!isThin) return this.range(within(range, entry), fingerprint, name, depth + 1, packed);
        const path = inFolder(dirname(fingerprint.path), entry.name);
        // Decoding has replaced the bytes that would find it.
        if (entry.name.includes("\ufffd") && !isFile(path))
          throw new Handoff("a thin archive has a member whose name is not UTF-8");
        withOpenFile(path, (whole, own) => this.file(whole, own, name, depth + 1));
      });
    }
  }
}

/** Its first error ends it, names the member, and calls the file `shownPath`. */
function strictWalk(visit: (piece: Piece) => void, shownPath: string): Walk {
  return new Walk(visit, (member, action) => blaming(labelOf(shownPath, member), action));
}

/** Returns the fingerprints of all the files that were read. */
export function walkFile(path: string, visit: (piece: Piece) => void, shownPath = path): Fingerprint[] {
  const walk = strictWalk(visit, shownPath);
  blaming(shownPath, () => withOpenFile(path, (range, fingerprint) => walk.file(range, fingerprint)));
  return walk.fingerprints;
}

/** The same for bytes that are in no file. `path` is where a thin archive's members are looked for from. */
export function walkMemory(bytes: Uint8Array, path: string, visit: (piece: Piece) => void, shownPath: string): void {
  const fingerprint = { path, state: "", isTrusted: false };
  blaming(shownPath, () => strictWalk(visit, shownPath).file(rangeOf(bytes), fingerprint));
}
