/**
 * What a link and its workers say to each other, through srun's standard input and output. srun
 * relays lines, and a site's prolog may print some of its own, so each message is a marked line.
 *
 *   line = "<offlink>" base64(msgpack) "\n"
 */

import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { codec } from "../cache/cache.js";
import type { Compiler, Task } from "../partition/compile.js";
import type { Execution } from "../partition/executor.js";
import type { Demand } from "../system/scheduler.js";

/** The link's compiler, with all that a node checks before it uses its own. */
export interface Setup extends Omit<Compiler, "shop"> {
  readonly ptxasIdentity: readonly string[] | undefined;
  readonly digests: readonly (readonly [path: string, digest: string])[];
  readonly variables: Readonly<Record<string, string | undefined>>;
}

export interface Order {
  readonly id: number;
  readonly setup: Setup;
  readonly demand: Demand;
  readonly task: Task;
}

export type WorkerMessage =
  | { readonly type: "ready"; readonly buildId: string; readonly node: string; readonly cores: number }
  | { readonly type: "alive" }
  | ({ readonly type: "done"; readonly id: number } & Omit<Execution, "node">)
  /** The node's toolchain is not the link's. */
  | { readonly type: "refused"; readonly reason: string }
  | { readonly type: "failed"; readonly reason: string };

export const HEARTBEAT_MS = 1_000;

const MARK = "<offlink>";

export function lineOf(message: Order | WorkerMessage): string {
  return `${MARK}${codec.pack(message).toString("base64")}\n`;
}

/** Resolves at the end of `input`, and rejects at a damaged message. */
export async function readMessages<T>(input: Readable, receive: (message: T) => void): Promise<void> {
  for await (const line of createInterface({ input })) {
    const start = line.indexOf(MARK);
    if (start >= 0) receive(codec.unpack(Buffer.from(line.slice(start + MARK.length), "base64")));
  }
}
