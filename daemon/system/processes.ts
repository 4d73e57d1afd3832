import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import { addon } from "./addon.js";
import { blaming } from "./errors.js";
import { idleChildren } from "./idle-children.js";

export type Environment = Readonly<Record<string, string | undefined>>;

/** Where a tool runs. It gets the request's folder and variables, never the daemon's. */
export interface Surroundings {
  readonly cwd: string;
  readonly env: Environment;
  readonly signal: AbortSignal;
  /** Run only on cores that have nothing else to do. */
  readonly isIdle?: boolean;
}

export interface Termination {
  status: number;
  /** The signal that ended the process, or 0. */
  signal: number;
}

export interface ToolResult extends Termination {
  stdout: string;
  stderr: string;
}

export interface Child {
  readonly pid: number;
  readonly ended: Promise<Termination>;
  /** Ends the child and all that it started. */
  kill(): void;
  /** Asks the child alone to end, which lets it tidy up. */
  terminate(): void;
}

const MAX_CAPTURED_BYTES = 64 << 20;
const running = new Map<number, (termination: Termination) => void>();

function reapEnded(): void {
  for (const [pid, onEnd] of running) {
    const status = addon.reap(pid);
    if (status === undefined) continue;
    running.delete(pid);
    idleChildren.delete(pid);
    onEnd({ status: (status >> 8) & 0xff, signal: status & 0x7f });
  }
}

export function startChild(
  argv: readonly string[],
  { cwd, env, isIdle = false }: Omit<Surroundings, "signal">,
  descriptors: readonly [number, number, number],
): Child {
  if (process.listenerCount("SIGCHLD") === 0) process.on("SIGCHLD", reapEnded);
  const environment = Object.entries(env).flatMap(([name, value]) => (value === undefined ? [] : `${name}=${value}`));
  const pid = blaming(`cannot run ${argv[0]}`, () =>
    addon.spawn({ argv, environment, cwd, descriptors, hasOwnSession: isIdle }),
  );
  if (isIdle) idleChildren.add(pid);
  return {
    pid,
    ended: new Promise((resolve) => running.set(pid, resolve)),
    // Until it is reaped, no other process can have its number.
    kill: () => running.has(pid) && process.kill(-pid, "SIGKILL"),
    terminate: () => running.has(pid) && process.kill(pid, "SIGTERM"),
  };
}

/** What a child has written to a file made by `addon.memoryFile`. */
export function readCaptured(fd: number): string {
  const bytes = Buffer.allocUnsafe(Math.min(MAX_CAPTURED_BYTES, fstatSync(fd).size));
  return bytes.toString("utf8", 0, readSync(fd, bytes, 0, bytes.length, 0));
}

/** Runs a program by its path, with no shell. Cancelling kills it, and rejects once it is gone. */
export async function runTool(argv: readonly string[], surroundings: Surroundings): Promise<ToolResult> {
  const { signal } = surroundings;
  signal.throwIfAborted();
  const descriptors = [openSync("/dev/null", "r"), addon.memoryFile(), addon.memoryFile()] as const;
  try {
    const child = startChild(argv, surroundings, descriptors);
    signal.addEventListener("abort", child.kill);
    const termination = await child.ended;
    signal.removeEventListener("abort", child.kill);
    signal.throwIfAborted();
    return { ...termination, stdout: readCaptured(descriptors[1]), stderr: readCaptured(descriptors[2]) };
  } finally {
    for (const fd of descriptors) closeSync(fd);
  }
}

export function succeeded({ status, signal }: Termination): boolean {
  return status === 0 && signal === 0;
}

export function describeFailure({ status, signal }: Termination): string {
  return signal ? `was killed by signal ${signal}` : `failed with status ${status}`;
}
