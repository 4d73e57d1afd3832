/** The processes that hold libLLVM. native/codegen/main.cc is their other half. */

import { closeSync, openSync } from "node:fs";
import { Socket } from "node:net";
import { encodeFrame, FrameDecoder } from "../../client/framing.js";
import { addon } from "../system/addon.js";
import { NeedsWholeProgram } from "../system/errors.js";
import { installation } from "../system/installation.js";
import { type Child, readCaptured, type Surroundings, startChild, type Termination } from "../system/processes.js";

/** These get no reply. The first two add a module, and modules are numbered in that order. */
export type Step =
  | { type: "read"; bitcode: Uint8Array }
  /** A target machine is kept for each name but the empty one. */
  | { type: "load"; text: Uint8Array; machine: string; cpu: string; features: string; level: number }
  | { type: "optimise"; module: number; internalise: readonly string[]; passes: string };

/** Asks for every module in one form. The last question ends the work on them. */
export interface Question {
  readonly form: "ir" | "assembly" | "object";
  readonly isLast: boolean;
}

/** By module. */
export interface Reply {
  readonly outputs: readonly Buffer[];
  /** Since the last reply. Each ends in a NUL. */
  readonly warnings: readonly Buffer[];
}

/** Processes are interchangeable only if all of this is equal. */
export interface Generation {
  readonly library: string;
  /** Of the library's contents. */
  readonly digest: string;
  readonly llvmOptions: readonly string[];
}

/** Somebody killed the process, which says nothing about the code. */
export class Killed extends NeedsWholeProgram {}
class Crashed extends NeedsWholeProgram {}

/** glibc's defaults hand memory back after each module, only to fault it in again, and keep few freed blocks at hand. */
const HEAP_SETTINGS = [
  `mmap_threshold=${32 << 20}`,
  `trim_threshold=${64 << 20}`,
  `top_pad=${4 << 20}`,
  "hugetlb=1",
  "tcache_count=32",
  "mxfast=0",
]
  .map((setting) => `glibc.malloc.${setting}`)
  .join(":");

const MAX_REPLY_SIZE = 2 ** 31;
const ATTEMPTS_IF_KILLED = 3;
const ATTEMPTS_IF_CRASHED = 2;
const OUTSIDE_SIGNALS = [1, 2, 9, 15];
/** A process keeps the heap of its largest module, so it is not kept after a large one. */
const MAX_KEPT_JOB_SIZE = 8 << 20;

export class CodeGenerator {
  private readonly child: Child;
  private readonly socket: Socket;
  private waiting: { resolve(reply: Reply): void; reject(error: unknown): void } | undefined;
  failure: NeedsWholeProgram | undefined;
  largestJob = 0;

  constructor(
    readonly kind: string,
    { library, llvmOptions }: Generation,
    { cwd, env, isIdle }: Surroundings,
  ) {
    const [ours, theirs] = addon.socketPair();
    const [nothing, errors] = [openSync("/dev/null", "w"), addon.memoryFile()];
    this.socket = new Socket({ fd: ours });
    try {
      const surroundings = {
        cwd: llvmOptions.length > 0 ? cwd : "/",
        env: { LD_LIBRARY_PATH: env.LD_LIBRARY_PATH, GLIBC_TUNABLES: HEAP_SETTINGS },
        isIdle,
      };
      this.child = startChild([installation.codeGenerator, library, ...llvmOptions], surroundings, [
        theirs,
        nothing,
        errors,
      ]);
    } catch (error) {
      this.socket.destroy();
      closeSync(errors);
      throw new NeedsWholeProgram((error as Error).message);
    } finally {
      for (const fd of [theirs, nothing]) closeSync(fd);
    }
    const decoder = new FrameDecoder(MAX_REPLY_SIZE);
    this.socket.on("data", (chunk) => {
      for (const reply of decoder.push(chunk)) {
        this.waiting?.resolve(reply as Reply);
        this.waiting = undefined;
      }
    });
    // How the process ended says more.
    this.socket.on("error", () => {});
    this.child.ended.then((termination) => this.onEnd(termination, errors));
  }

  /** One at a time. */
  ask(steps: readonly Step[], question: Question): Promise<Reply> {
    return new Promise((resolve, reject) => {
      if (this.failure) throw this.failure;
      const frames = Buffer.concat([...steps, { type: "answer", ...question }].map(encodeFrame));
      this.largestJob = Math.max(this.largestJob, frames.length);
      this.waiting = { resolve, reject };
      this.socket.write(frames);
    });
  }

  kill(): Promise<unknown> {
    this.child.kill();
    return this.child.ended;
  }

  private onEnd({ signal }: Termination, errors: number): void {
    const [firstLine] = readCaptured(errors)
      .trim()
      .split(/[\n\0]/);
    closeSync(errors);
    this.socket.destroy();
    const message = `the code generator ${signal ? `died of signal ${signal}` : "failed"}${firstLine ? `: ${firstLine}` : ""}`;
    this.failure = new (OUTSIDE_SIGNALS.includes(signal) ? Killed : signal ? Crashed : NeedsWholeProgram)(message);
    this.waiting?.reject(this.failure);
  }
}

let idle: CodeGenerator[] = [];

function take(generation: Generation, surroundings: Surroundings): CodeGenerator {
  const kind = JSON.stringify([
    generation,
    surroundings.isIdle ?? false,
    generation.llvmOptions.length > 0 && surroundings.cwd,
  ]);
  idle = idle.filter(({ failure }) => !failure);
  const position = idle.findLastIndex((generator) => generator.kind === kind);
  return (position >= 0 && idle.splice(position, 1)[0]) || new CodeGenerator(kind, generation, surroundings);
}

/** Lends a process to `work`, which must leave it with no module loaded. `keep` is how many may wait for more work. */
export async function withCodeGenerator<T>(
  generation: Generation,
  surroundings: Surroundings,
  keep: number,
  work: (generator: CodeGenerator) => Promise<T>,
): Promise<T> {
  const { signal } = surroundings;
  for (let attempt = 1; ; attempt++) {
    signal.throwIfAborted();
    const generator = take(generation, surroundings);
    const kill = (): unknown => generator.kill();
    signal.addEventListener("abort", kill);
    try {
      const result = await work(generator);
      if (generator.largestJob > MAX_KEPT_JOB_SIZE) kill();
      else idle.push(generator);
      while (idle.length > keep) idle.shift()?.kill();
      return result;
    } catch (error) {
      await generator.kill();
      signal.throwIfAborted();
      // A crash may come from what the process did earlier, which must not show in the image.
      const attempts =
        error instanceof Killed ? ATTEMPTS_IF_KILLED : error instanceof Crashed ? ATTEMPTS_IF_CRASHED : 1;
      if (attempt >= attempts) throw error;
    } finally {
      signal.removeEventListener("abort", kill);
    }
  }
}

export async function releaseCodeGenerators(): Promise<void> {
  await Promise.all(idle.splice(0).map((generator) => generator.kill()));
}
