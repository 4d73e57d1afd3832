/** One pass over everything in a file that may hold device code. It runs in the pool. */

import { Budget } from "../images/budget.js";
import type { Container, Entry } from "../images/container.js";
import { inside, Plain } from "../images/contents.js";
import { lacksSectionTable } from "../images/elf.js";
import { findContainers } from "../images/find-containers.js";
import { identify } from "../images/identify.js";
import { splitJoinedModules } from "../images/joined-modules.js";
import { labelOf, type OpenFile, openFile, type Piece, Walk } from "../images/walk.js";
import { unpackZip } from "../images/zip.js";
import type { Range } from "../system/addon.js";
import { blame, formatError, Handoff, UserError } from "../system/errors.js";
import type { Fingerprint } from "../system/fingerprint.js";

/** Where a container was found. */
export interface Place {
  readonly piece: Piece;
  /** Among the file's containers that hold a device image. */
  readonly index: number;
  /** Whether offsets in the piece are offsets in the file that was asked about. */
  readonly isInFile: boolean;
  readonly budget: Budget;
}

export interface Visitor {
  piece?(piece: Piece): void;
  /** Its entries can be read only during the call. */
  container(container: Container, place: Place): void;
}

export interface Visit {
  readonly fingerprints: readonly Fingerprint[];
  readonly errors: readonly string[];
}

const MAX_ERRORS = 100;

/** Leaves out host entries, and gives each module that `ld -r` joined a container of its own again. */
function deviceContainers(container: Container, budget: Budget): Container[] {
  const entries = container.entries.filter(({ isHost }) => !isHost);
  if (container.format !== "object-bundle") return entries.length > 0 ? [{ ...container, entries }] : [];
  const modules: Entry[][] = [];
  for (const entry of entries) {
    for (const [index, range] of splitJoinedModules(entry.contents.open()).entries()) {
      budget.addEntries(1, range.offset);
      modules[index] ??= [];
      modules[index].push({ ...entry, contents: new Plain(range) });
    }
  }
  return modules.map((module) => ({ ...container, entries: module }));
}

/** Visits each piece of an open file, and of the files that it packs or names. Returns the fingerprints of all. */
async function visitPieces(
  { range, fingerprint }: OpenFile,
  visitor: Visitor,
  attempt: (member: string, action: () => void) => void,
): Promise<Fingerprint[]> {
  const budget = new Budget(range.size);
  let index = 0;
  const walk = new Walk((piece) => {
    if (piece.format === "elf" && lacksSectionTable(piece.range))
      throw formatError("has no section table, without which device code cannot be found");
    visitor.piece?.(piece);
    const isInFile = piece.range.origin === range.origin;
    for (const found of findContainers(piece.range, budget)) {
      for (const container of deviceContainers(found, budget))
        visitor.container(container, { piece, index: index++, isInFile, budget });
    }
  }, attempt);
  if (identify(range) !== "zip") {
    walk.file(range, fingerprint);
    return walk.fingerprints;
  }
  for await (const { name, open } of unpackZip(range, budget))
    attempt(name, () => walk.unpacked(open(), fingerprint, name));
  return [fingerprint];
}

/** A fault in one member does not hide the others. Errors call the file `shownPath`. */
export async function visitFile(path: string, shownPath: string, visitor: Visitor): Promise<Visit> {
  const errors: string[] = [];
  const record = (member: string | undefined, error: unknown): void => {
    // Only a link has a stock tool to hand over to.
    const blamed = blame(labelOf(shownPath, member), error instanceof Handoff ? formatError(error.message) : error);
    if (!(blamed instanceof UserError)) throw error;
    errors.push(blamed.message);
  };
  const attempt = (member: string, action: () => void): void => {
    if (errors.length >= MAX_ERRORS) throw new UserError(`${shownPath}: gave up after ${MAX_ERRORS} errors`);
    try {
      action();
    } catch (error) {
      if (error instanceof UserError && errors.length >= MAX_ERRORS) throw error;
      record(member, error);
    }
  };
  try {
    const file = openFile(path);
    return { fingerprints: await visitPieces(file, visitor, attempt).finally(file.close), errors };
  } catch (error) {
    record(undefined, error);
    return { fingerprints: [], errors };
  }
}

/** Runs `read` on an entry's plain bytes. */
export function withEntry<T>({ contents }: Entry, { budget }: Place, read: (range: Range) => T, spare?: Buffer): T {
  budget.addBytes(contents.size, contents.stored.offset);
  const range = contents.open(spare);
  return contents.isCompressed ? inside("compressed image", contents.stored.offset, () => read(range)) : read(range);
}
