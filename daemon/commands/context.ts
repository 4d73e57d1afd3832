import type { Services } from "../link/services.js";
import type { Caller } from "../system/caller.js";
import { printable } from "../system/text.js";
import type { WatchedFolders } from "../watch/folders.js";
import type { WorkAhead } from "../watch/work-ahead.js";

/** The daemon, as its commands see it. */
export interface Daemon {
  readonly socketPath: string;
  readonly logPath: string;
  readonly workAhead: WorkAhead;
  readonly folders: WatchedFolders;
  /** Those under way, other than questions about the status. */
  readonly commandCount: number;
  /** Takes no more clients, and resolves when the others have finished. The process ends with the asking command. */
  stop(): Promise<void>;
}

/** As grep has them: a question whose answer is no is not an error. */
export const ExitStatus = { no: 1, error: 2 } as const;

export interface CommandContext {
  readonly caller: Caller;
  readonly services: Services;
  /** Nothing in a one-off child process. */
  readonly daemon: Daemon | undefined;
  /** For a command that ends in neither success nor an error. */
  status: number;
}

export function printLines({ caller }: CommandContext, lines: readonly string[]): Promise<void> {
  return caller.write(1, printable(lines.map((line) => `${line}\n`).join("")));
}

export function printJson({ caller }: CommandContext, value: unknown): Promise<void> {
  // JSON leaves these control characters as they are.
  const text = JSON.stringify(value, null, 2).replace(
    /[\x7f-\x9f]/g,
    (control) => `\\u00${control.charCodeAt(0).toString(16)}`,
  );
  return caller.write(1, `${text}\n`);
}
