/** One pass over everything in a file that may hold device code. It runs in the pool. */

import { Budget } from "../images/budget.js";
import type { Container, Entry } from "../images/container.js";
import { inside, Plain } from "../images/contents.js";
import { findContainers, mayHoldDeviceCode } from "../images/find-containers.js";
import { identify } from "../images/identify.js";
import { splitJoinedModules } from "../images/joined-modules.js";
import { labelOf, type Piece, walkFile, withOpenFile } from "../images/walk.js";
import { readZipDirectory } from "../images/zip.js";
import type { Range } from "../system/addon.js";
import { blame, UserError } from "../system/errors.js";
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

/** A fault in one member does not hide the others. Errors call the file `shownPath`. */
export async function visitFile(path: string, shownPath: string, visitor: Visitor): Promise<Visit> {
  const errors: string[] = [];
  const record = (member: string | undefined, error: unknown): void => {
    const blamed = blame(labelOf(shownPath, member), error);
    if (!(blamed instanceof UserError)) throw error;
    errors.push(blamed.message);
  };
  const attempt = (member: string | undefined, action: () => void): void => {
    if (errors.length >= MAX_ERRORS) throw new UserError(`${shownPath}: gave up after ${MAX_ERRORS} errors`);
    try {
      action();
    } catch (error) {
      if (error instanceof UserError && errors.length >= MAX_ERRORS) throw error;
      record(member, error);
    }
  };

  try {
    const { size, format } = withOpenFile(path, (range) => ({ size: range.size, format: identify(range) }));
    const budget = new Budget(size);
    const packed = format === "zip" ? await readZipDirectory(path, budget) : [];
    let index = 0;

    const visitPiece = (piece: Piece): void => {
      visitor.piece?.(piece);
      const isInFile = piece.fingerprint.path === path && typeof piece.range.origin === "number";
      for (const found of findContainers(piece.range, budget)) {
        for (const container of deviceContainers(found, budget))
          visitor.container(container, { piece, index: index++, isInFile, budget });
      }
    };
    const unpack = (piece: Piece): void => {
      for (const member of packed) {
        attempt(member.name, () => {
          const contents = member.contents(piece.range);
          if (mayHoldDeviceCode(contents)) piece.walkInto(member.name, contents.open());
        });
      }
    };
    const visit = (piece: Piece): void =>
      piece.format === "zip" && piece.member === undefined
        ? unpack(piece)
        : attempt(piece.member, () => visitPiece(piece));
    return { fingerprints: walkFile(path, visit, shownPath), errors };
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
