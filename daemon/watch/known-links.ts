/** The links that the daemon expects to see again. They are kept beside its socket, for its successor. */

import { readFileSync, rmSync } from "node:fs";
import { resolve } from "node:path";
import { codec } from "../cache/cache.js";
import { entryHeader, entryPayload } from "../cache/entry.js";
import type { WrapperCommand } from "../link/arguments.js";
import type { LinkRequest } from "../link/request.js";
import { unique } from "../system/collections.js";
import { describeError } from "../system/errors.js";
import { isFile, replaceFile } from "../system/files.js";
import { currentState } from "../system/fingerprint.js";
import { log } from "../system/log.js";
import type { Environment } from "../system/processes.js";

export interface KnownLink {
  readonly output: string;
  readonly command: WrapperCommand;
  readonly cwd: string;
  readonly env: Environment;
  readonly parent: string;
  /** The files that hold its device code. */
  readonly inputs: readonly string[];
  /** What `stat` said of them when their partitions were last all compiled. */
  states: readonly string[];
}

/**
 * Those that choose tools and libraries, or shape their work. Any other may be a secret. A guess
 * that lacks one that matters is filed under keys that no link asks for, and is merely wasted.
 */
const KEPT_VARIABLE =
  /^(((LD_)?LIBRARY_|LD_RUN_|COMPILER_|CUDA_|ROCM_|HIP_(DEVICE_LIB_)?)?PATH|CCC_OVERRIDE_OPTIONS|(PTXAS|NVLINK)_FLAGS|OFFLINK_(LLVM|JOBS|MAX_MEMORY|CACHE_SIZE|WATCH))$/;

/** Of all links together. A link with more is not watched. */
const MAX_INPUT_COUNT = 50_000;
const MAX_LINK_COUNT = 256;
const ENTRY_KEY = "known links";

export function describeLink({ command, caller, images }: LinkRequest): KnownLink {
  const { cwd, env, parent } = caller;
  const inputs = unique(images.flatMap(({ group }) => group.inputs.map(({ location }) => resolve(location.path))));
  return {
    ...{ output: resolve(cwd, command.output), command, cwd, parent, inputs },
    env: Object.fromEntries(Object.entries(env).filter(([name]) => KEPT_VARIABLE.test(name))),
    states: inputs.map(currentState),
  };
}

/** Of `links`, oldest first, the newest that fit the limits. */
export function newestThatFit(links: readonly KnownLink[]): KnownLink[] {
  let room = MAX_INPUT_COUNT;
  const fits = ({ inputs }: KnownLink): boolean => {
    if (inputs.length > room) return false;
    room -= inputs.length;
    return true;
  };
  return links.toReversed().filter(fits).slice(0, MAX_LINK_COUNT).reverse();
}

export function loadLinks(path: string): KnownLink[] {
  const payload = isFile(path) && entryPayload(ENTRY_KEY, readFileSync(path));
  return payload ? codec.unpack(payload) : [];
}

export function saveLinks(path: string, links: readonly KnownLink[]): void {
  try {
    const payload = codec.pack(links);
    if (links.length > 0) replaceFile(path, [entryHeader(ENTRY_KEY, payload), payload]);
    else rmSync(path, { force: true });
  } catch (error) {
    log(`cannot remember the links: ${describeError(error)}`);
  }
}
