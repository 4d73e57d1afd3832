/** The messages between a client and the daemon. docs/protocol.md describes the dialogue. */

export const PROTOCOL_VERSION = 1;

/** Paths, arguments and variables are bytes on Linux, so either msgpack type may carry them. */
export type Text = string | Uint8Array;

export interface CommandRequest {
  type: "command";
  protocol: number;
  argv: Text[];
  cwd: Text;
  env: Text[];
  /** The executable of the process that started the client, or empty. */
  parent: Text;
  umask: number;
  stdoutIsTerminal: boolean;
  stderrIsTerminal: boolean;
}

/** The compile and link jobs of a link's device code. `total` grows as the link finds more to do. */
export interface Progress {
  readonly finished: number;
  readonly total: number;
}

export interface RanReply {
  type: "ran";
  status: number;
  signal: number;
  /** Why the program could not start, or empty. */
  error: string;
}

export type ClientReply = RanReply | { type: "input"; data: Uint8Array } | { type: "tokens"; count: number };

export type ClientMessage = CommandRequest | ClientReply;

/** The last message of every command. */
export type Ending = { type: "exit"; status: number } | { type: "exec"; argv: Text[] };

export type DaemonMessage =
  | Ending
  | { type: "alive" }
  | { type: "write"; fd: 1 | 2; data: Text }
  | { type: "read" }
  | { type: "run"; argv: string[] }
  | { type: "scratch"; path: string }
  | { type: "takeTokens"; readPath: string; writePath: string; count: number }
  | { type: "returnTokens" };
