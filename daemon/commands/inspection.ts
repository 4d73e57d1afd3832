/** What the commands that inspect binaries print alike. */

import { isUtf8 } from "node:buffer";
import { oneLine } from "../inspect/outputs.js";
import { asBuffer } from "../system/bytes.js";
import type { Caller } from "../system/caller.js";
import { UserError } from "../system/errors.js";
import { printable } from "../system/text.js";
import { type CommandContext, ExitStatus, printLines } from "./context.js";

const PIECE_SIZE = 1 << 20;

export function printRows(context: CommandContext, rows: readonly string[]): Promise<void> {
  return printLines(context, rows.map(oneLine));
}

/** For errors that did not stop the command. */
export async function reportErrors(context: CommandContext, errors: readonly string[]): Promise<void> {
  if (errors.length === 0) return;
  context.status = ExitStatus.error;
  await context.caller.write(2, printable(errors.map((error) => `offlink: error: ${oneLine(error)}\n`).join("")));
}

/** A pipe or a file gets the bytes as they are, and a terminal only what is safe to show. */
export async function printBytes({ caller }: CommandContext, bytes: Uint8Array): Promise<void> {
  if (caller.stdoutIsTerminal) return printOnTerminal(caller, bytes);
  // Each waits for the reader, so that no second copy piles up.
  for (let at = 0; at < bytes.length; at += PIECE_SIZE) {
    caller.signal.throwIfAborted();
    await caller.write(1, bytes.subarray(at, at + PIECE_SIZE));
  }
}

function printOnTerminal(caller: Caller, bytes: Uint8Array): Promise<void> {
  if (bytes.includes(0) || !isUtf8(bytes)) throw new UserError("the output is binary; send it to a pipe or a file");
  return caller.write(1, printable(asBuffer(bytes).toString()));
}
