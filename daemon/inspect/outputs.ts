import { UserError } from "../system/errors.js";
import { statIfAny, writeOutput } from "../system/files.js";
import { resolveUserPath } from "./paths.js";

/** As much of the caller as a thread needs to write their files. */
export interface User {
  readonly cwd: string;
  readonly umask: number;
}

export function isStandardOutput(name: string): boolean {
  return name === "-" || name === "/dev/stdout";
}

/** Outputs are put in place by rename, which would replace a named pipe instead of feeding it. */
export function writeUserFile(user: User, name: string, pieces: readonly Uint8Array[]): void {
  if (statIfAny(resolveUserPath(user.cwd, name))?.isFIFO())
    throw new UserError(`cannot write ${name}: it is a pipe; write to - and redirect that`);
  writeOutput(user, name, pieces);
}
