/** Finds calls through pointers, and functions whose address is used, before and after optimisation. */

import { asBuffer } from "../../system/bytes.js";
import { getOrCreate } from "../../system/collections.js";
import { pooled } from "../../system/pool.js";
import { withAllUsers } from "../users.js";
import { type Global, parseGlobal } from "./globals.js";
import { type ModuleLines, REFERENCE, splitModule } from "./syntax.js";

const INDIRECT_CALL = /%\d+\(|\)\(/;
/**
 * A line up to a function that the host's OpenMP runtime only calls. The later arguments of a fork
 * are the program's own values, which it may store or compare.
 */
const HOST_CALLBACK =
  /@__kmpc_(fork_\w+\([^,]*,[^,]*,[^,]*$|(omp_(target_)?task_alloc|taskloop\w*|reduce\w*|copyprivate|threadprivate_register)\()/;

export function isForHost({ target }: ModuleLines): boolean {
  return !/triple = "(amdgcn|nvptx)/.test(target);
}

export function callsIndirectly({ facts, definition = "" }: Global): boolean {
  return facts.kind !== "variable" && INDIRECT_CALL.test(definition);
}

/** Whether the mention of `used` that ends at `end` in the definition of `user` lets a function's address out. */
export function takesAddress(user: Global, used: Global, end: number, isHost: boolean): boolean {
  const { definition = "", facts } = user;
  // What one file declares as an array, another may define as a function.
  const isData = used.facts.kind === "variable" && used.definition !== undefined;
  if (definition[end] === "(" || facts.kind === "alias" || isData) return false;
  const line = (): string => definition.slice(definition.lastIndexOf("\n", end - 1) + 1, end);
  return !(isHost && facts.kind !== "variable" && HOST_CALLBACK.test(line()));
}

/**
 * Which of `roots`, in an optimised partition, still reach a call through a pointer or the address
 * of a function that the partition has a copy of. Every OpenMP kernel starts with hundreds of
 * both, and most end with none.
 */
function findIndirectRoots(text: Uint8Array, roots: readonly string[], kernels: readonly string[]): number[] {
  const lines = splitModule(asBuffer(text).toString("latin1"));
  const globals = new Map(lines.globals.map(parseGlobal).map((global) => [global.reference, global]));
  const [isHost, kernelNames] = [isForHost(lines), new Set(kernels)];
  const uses = new Map<Global, Global[]>();
  const tainted = new Set<Global>();
  for (const global of globals.values()) {
    if (callsIndirectly(global)) tainted.add(global);
    for (const { 0: reference, index } of global.definition?.matchAll(REFERENCE) ?? []) {
      const used = globals.get(reference);
      if (!used?.definition) continue;
      getOrCreate(uses, global, () => []).push(used);
      const isCopy = !kernelNames.has(used.facts.name);
      if (isCopy && takesAddress(global, used, index + reference.length, isHost)) tainted.add(global);
    }
  }
  const reaching = withAllUsers(tainted, globals.values(), (global) => uses.get(global) ?? []);
  const names = new Set([...reaching].map(({ facts }) => facts.name));
  return roots.flatMap((name, index) => (names.has(name) ? index : []));
}

export const findIndirectRootsInPool = pooled(import.meta.url, findIndirectRoots);
