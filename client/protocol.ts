/** The messages between a client and the daemon. docs/protocol.md describes the dialogue. */

export const PROTOCOL_VERSION = 1;

/** Paths, arguments and variables are bytes on Linux, so either msgpack type may carry them. */
export type Text = string | Uint8Array;

/** The client's own context, which a request is served in. */
export interface RequestContext {
  protocol: number;
  cwd: Text;
  env: Text[];
  umask: number;
}

/** A command line, whose output is text for the client to print. */
export interface CommandRequest extends RequestContext {
  type: "command";
  argv: Text[];
  /** The executable of the process that started the client, or empty. */
  parent: Text;
  /** Empty from a client that would not start a daemon of its own. */
  allowances: number[];
  stdoutIsTerminal: boolean;
  stderrIsTerminal: boolean;
}

/** A method, whose result is data. methods.ts gives the types. */
export interface CallRequest extends RequestContext {
  type: "call";
  method: string;
  params: unknown;
}

export type ClientRequest = CommandRequest | CallRequest;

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

export type ClientMessage = ClientRequest | ClientReply;

/** The last message of every command. */
export type Ending = { type: "exit"; status: number } | { type: "exec"; argv: Text[] };

/** The last message of every call. */
export type Answer = { type: "result"; value: unknown } | { type: "error"; message: string };

export type LastMessage = Ending | Answer | { type: "retired" };

export type DaemonMessage =
  | LastMessage
  | ({ type: "progress" } & Progress)
  | { type: "alive" }
  | { type: "write"; fd: 1 | 2; data: Text }
  | { type: "read" }
  | { type: "run"; argv: string[] }
  | { type: "scratch"; path: string }
  | { type: "takeTokens"; readPath: string; writePath: string; count: number }
  | { type: "returnTokens" };
