import { lstatSync } from "node:fs";
import { totalSize } from "../system/bytes.js";
import { UserError } from "../system/errors.js";
import { realPathIfAny, statIfAny, writeOutput } from "../system/files.js";
import { resolveUserPath } from "./paths.js";

/** As much of the caller as a thread needs to write their files. */
export interface User {
  readonly cwd: string;
  readonly umask: number;
}

export function isStandardOutput(name: string): boolean {
  return name === "-" || name === "/dev/stdout";
}

/** In shared memory, which leaves the thread with no further copy. */
export function joinForCaller(pieces: readonly Uint8Array[]): Uint8Array {
  const size = totalSize(pieces);
  if (size >= 2 ** 32) throw new UserError("the output is more than the limit of 4 GiB for a pipe; write it to a file");
  const bytes = new Uint8Array(new SharedArrayBuffer(size));
  let end = 0;
  for (const piece of pieces) {
    bytes.set(piece, end);
    end += piece.length;
  }
  return bytes;
}

/** A label from a binary may hold a line break, and must not pass for a line of ours. */
export function oneLine(text: string): string {
  return text.replaceAll("\n", "\\x0a");
}

/** Outputs are put in place by rename, which would replace a named pipe or a link instead of writing to it. */
export function writeUserFile(user: User, name: string, pieces: readonly Uint8Array[]): void {
  const path = resolveUserPath(user.cwd, name);
  if (statIfAny(path)?.isFIFO())
    throw new UserError(`cannot write ${name}: it is a pipe; write to - and redirect that`);
  const target = realPathIfAny(path);
  writeOutput(user, target && lstatSync(path).isSymbolicLink() ? target : name, pieces);
}
