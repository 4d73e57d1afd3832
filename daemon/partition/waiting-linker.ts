/**
 * lld takes twice as long to load as to link a GPU image from its partitions. So one is started
 * early, with a pipe for its first input. It waits there until the pipe is closed, takes that for an
 * empty linker script, and goes on to a file in memory that has been filled meanwhile.
 */

import { closeSync, fstatSync, readlinkSync } from "node:fs";
import { withFiles } from "../device/linker-command.js";
import { addon } from "../system/addon.js";
import { type Child, type Surroundings, startChild } from "../system/processes.js";
import { writeOnSparePages } from "../system/spare-pages.js";
import { receiveImage } from "./image-receiver.js";

export interface LinkerRequest {
  /** It names no file but the linker, so the folder does not matter. */
  readonly argv: readonly string[];
  /** Changes with the linker's contents. */
  readonly identity: unknown;
  readonly env: Surroundings["env"];
}

/** What of the environment reaches such a link. */
const VARIABLES = ["LD_LIBRARY_PATH", "LLD_VERSION"];

function pathOf(fd: number): string {
  return `/proc/${readlinkSync("/proc/self")}/fd/${fd}`;
}

function kindOf({ argv, identity, env }: LinkerRequest): string {
  return JSON.stringify([argv, identity, VARIABLES.map((name) => env[name])]);
}

class WaitingLinker {
  readonly kind: string;
  private readonly child: Child;
  private readonly gate: number;
  private readonly output: number;
  private readonly files = { archive: addon.memoryFile(), messages: addon.memoryFile() };

  constructor(request: LinkerRequest) {
    const { archive, messages } = this.files;
    const [[theirGate, gate], [output, theirOutput]] = [addon.pipe(), addon.socketPair()];
    const argv = withFiles(request.argv, ["/proc/self/fd/0", "--whole-archive", pathOf(archive)], "-");
    const env = Object.fromEntries(VARIABLES.map((name) => [name, request.env[name]]));
    [this.kind, this.gate, this.output] = [kindOf(request), gate, output];
    try {
      this.child = startChild(argv, { cwd: "/", env }, [theirGate, theirOutput, messages]);
    } catch (error) {
      for (const fd of [gate, output, archive, messages]) closeSync(fd);
      throw error;
    } finally {
      for (const fd of [theirGate, theirOutput]) closeSync(fd);
    }
  }

  async link(target: string, archive: readonly Uint8Array[], signal: AbortSignal): Promise<Buffer | undefined> {
    try {
      writeOnSparePages(target, pathOf(this.files.archive), archive);
    } catch {
      this.child.kill();
    }
    closeSync(this.gate);
    signal.addEventListener("abort", this.child.kill);
    const image = await receiveImage(this.output);
    signal.removeEventListener("abort", this.child.kill);
    const isClean = fstatSync(this.files.messages).size === 0;
    for (const fd of Object.values(this.files)) closeSync(fd);
    return isClean ? image : undefined;
  }

  async dismiss(): Promise<void> {
    this.child.kill();
    await this.child.ended;
    for (const fd of [this.gate, this.output, ...Object.values(this.files)]) closeSync(fd);
  }
}

let waiting: WaitingLinker[] = [];

/** Starts one more, unless `most` are waiting for such a link already. */
export function startWaitingLinker(request: LinkerRequest, most: number): void {
  const kind = kindOf(request);
  if (waiting.filter((linker) => linker.kind === kind).length >= most) return;
  waiting.push(new WaitingLinker(request));
  while (waiting.length > most) waiting.shift()?.dismiss();
}

/** Gives nothing if the linker failed or had something to say, which an ordinary run then tells in the user's terms. */
export function linkAtOnce(
  request: LinkerRequest,
  target: string,
  archive: readonly Uint8Array[],
  signal: AbortSignal,
): Promise<Buffer | undefined> {
  const kind = kindOf(request);
  const linker = waiting.find((candidate) => candidate.kind === kind) ?? new WaitingLinker(request);
  waiting = waiting.filter((other) => other !== linker);
  return linker.link(target, archive, signal);
}

export async function dismissWaitingLinkers(): Promise<void> {
  await Promise.all(waiting.splice(0).map((linker) => linker.dismiss()));
}
