import { fstatSync, ftruncateSync, writeSync } from "node:fs";
import { printable } from "./text.js";

const LOG_FD = 2;
const MAX_LOG_SIZE = 1 << 20;
const MAX_MESSAGE_LENGTH = 4_000;

let isEnabled = false;

/** The launcher makes the log a daemon's standard error. A one-off child has the user's, and keeps quiet. */
export function enableLog(): void {
  isEnabled = true;
}

/** Never give it the value of a variable, which may be a secret. */
export function log(message: string): void {
  if (!isEnabled) return;
  try {
    const line = Buffer.from(`${new Date().toISOString()} ${printable(message.slice(0, MAX_MESSAGE_LENGTH))}\n`);
    if (fstatSync(LOG_FD).size + line.length > MAX_LOG_SIZE) ftruncateSync(LOG_FD, 0);
    writeSync(LOG_FD, line);
  } catch {
    // A full disk must not fail the build.
  }
}
