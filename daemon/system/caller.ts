import type { Progress, RanReply, Text } from "../../client/protocol.js";
import type { Surroundings } from "./processes.js";

/** The client of one command: its context, and what only its own process can do. */
export interface Caller extends Surroundings {
  readonly argv: readonly string[];
  /** As they came. They differ from `argv` where `isUtf8` is false. */
  readonly rawArgv: readonly Text[];
  readonly isUtf8: boolean;
  readonly parent: string;
  readonly umask: number;
  readonly stdoutIsTerminal: boolean;
  readonly stderrIsTerminal: boolean;
  /** Only for a client that wants to know. */
  readonly onProgress?: (progress: Progress) => void;

  /** Resolves once the client can take more. */
  write(fd: 1 | 2, data: Text): Promise<void>;
  /** The next piece of standard input, which is empty at its end. */
  read(): Promise<Uint8Array>;
  /** Runs a program with the client's terminal, limits and signals. */
  run(argv: string[]): Promise<RanReply>;
  /** Has the client remove a folder when it ends, in case the daemon dies first. */
  removeAtExit(folder: string): void;
  takeTokens(readPath: string, writePath: string, count: number): Promise<number>;
  returnTokens(): void;
}
