import { getSystemErrorMap } from "node:util";

/** A fault in the user's input or set-up. The message is shown as it is. */
export class UserError extends Error {
  override readonly name = "UserError";
}

/** The link needs something that offlink does not implement, so the stock wrapper gets it. */
export class Handoff extends Error {
  override readonly name = "Handoff";
}

/** A file no longer holds what was scanned, so the work must start again. */
export class InputChanged extends Error {
  override readonly name = "InputChanged";
}

/** Partitions cannot be shown to give the right image, so the target gets a whole-program link. */
export class NeedsWholeProgram extends Error {
  override readonly name = "NeedsWholeProgram";
}

/** The errors whose class must survive the way back from a worker thread. */
export const ERROR_CLASSES = { UserError, Handoff, InputChanged, NeedsWholeProgram } as const;

/** Bytes that are not what their format promises. `blaming` adds the file's name. */
export function formatError(what: string, offset?: number): Error {
  return Object.assign(new Error(offset === undefined ? what : `${what} at offset ${offset}`), { code: "EFORMAT" });
}

export function errorCode(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException | undefined)?.code;
}

/** The cause in a few words, without the code and path that Node puts round it. */
export function describeError(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  const { errno } = error as NodeJS.ErrnoException;
  return (errno !== undefined && getSystemErrorMap().get(errno)?.[1]) || error.message;
}

/** Turns a failed system call or a format error into a message that starts with `subject`. */
export function blame(subject: string, error: unknown): unknown {
  const isUsers = /^E[A-Z0-9]+$/.test(errorCode(error) ?? "");
  return isUsers ? new UserError(`${subject}: ${describeError(error)}`) : error;
}

export function blaming<T>(subject: string, action: () => T): T {
  try {
    return action();
  } catch (error) {
    throw blame(subject, error);
  }
}
