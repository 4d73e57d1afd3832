import * as fs from "node:fs";
import { delimiter, dirname, isAbsolute } from "node:path";
import { blaming } from "./errors.js";

/** Unlike path.resolve this keeps `..`, whose meaning depends on symbolic links. */
export function inFolder(folder: string, path: string): string {
  return isAbsolute(path) ? path : `${folder}/${path}`;
}

/** Nothing for a path that cannot be reached, whatever the reason. */
export function statIfAny(path: string): fs.Stats | undefined {
  try {
    return fs.statSync(path, { throwIfNoEntry: false });
  } catch {
    return undefined;
  }
}

export function isFile(path: string): boolean {
  return statIfAny(path)?.isFile() ?? false;
}

export function readTextIfAny(path: string): string | undefined {
  try {
    return fs.readFileSync(path, "utf8");
  } catch {
    return undefined;
  }
}

export function realPathIfAny(path: string): string | undefined {
  return statIfAny(path) && fs.realpathSync.native(path);
}

/** A path that leads nowhere stays as it is, and its reader reports it. */
export function realPathOf(path: string): string {
  return realPathIfAny(path) ?? path;
}

export function findProgram(name: string, folders: readonly string[]): string | undefined {
  return folders
    .map((folder) => `${folder}/${name}`)
    .find((path) => {
      const status = statIfAny(path);
      return status?.isFile() && (status.mode & 0o111) !== 0;
    });
}

export function searchPathOf(list: string | undefined, cwd: string): string[] {
  return list ? list.split(delimiter).map((folder) => inFolder(cwd, folder)) : [];
}

/**
 * With its parents. False if it was there already. Node's own recursive mkdir never returns where a
 * parent exists but takes no children, as in /proc.
 */
export function makeFolder(path: string): boolean {
  if (statIfAny(path)?.isDirectory()) return false;
  if (dirname(path) !== path) makeFolder(dirname(path));
  try {
    fs.mkdirSync(path);
    return true;
  } catch (error) {
    if (!statIfAny(path)?.isDirectory()) throw error;
    return false;
  }
}

/** Linux backs a larger write with huge pages, which are ten times as slow to fill in a virtual machine that returns free memory to its host. */
const MAX_WRITE_SIZE = 256 << 10;

function* inBatches(pieces: readonly Uint8Array[]): Generator<Uint8Array[]> {
  let [batch, room]: [Uint8Array[], number] = [[], MAX_WRITE_SIZE];
  for (let piece of pieces) {
    while (piece.length > room) {
      yield [...batch, piece.subarray(0, room)];
      [piece, batch, room] = [piece.subarray(room), [], MAX_WRITE_SIZE];
    }
    batch.push(piece);
    room -= piece.length;
  }
  yield batch;
}

export function writePieces(path: string, pieces: readonly Uint8Array[], mode?: number): void {
  const fd = fs.openSync(path, "w");
  try {
    for (const batch of inBatches(pieces)) {
      let written = fs.writevSync(fd, batch);
      // A disk that fills up gives a short write, and only the next one says why.
      for (const piece of batch) {
        if (written < piece.length) fs.writeFileSync(fd, piece.subarray(written));
        written = Math.max(0, written - piece.length);
      }
    }
    if (mode !== undefined) fs.fchmodSync(fd, mode);
  } finally {
    fs.closeSync(fd);
  }
}

/** Readers see the old file or the whole new one, also from other hosts. */
export function replaceFile(path: string, pieces: readonly Uint8Array[], mode?: number): void {
  const temporary = `${path}.${Math.random().toString(36).slice(2, 10)}.tmp`;
  try {
    writePieces(temporary, pieces, mode);
    fs.renameSync(temporary, path);
  } catch (error) {
    if (statIfAny(temporary)) fs.unlinkSync(temporary);
    throw error;
  }
}

/** Writes a file that the user asked for, under their umask. */
export function writeOutput(user: { cwd: string; umask: number }, path: string, pieces: readonly Uint8Array[]): void {
  blaming(`cannot write ${path}`, () => {
    const target = inFolder(user.cwd, path);
    // A rename would put a plain file in the place of /dev/null.
    if (statIfAny(target)?.isCharacterDevice()) writePieces(target, pieces);
    else replaceFile(target, pieces, 0o666 & ~user.umask);
  });
}
