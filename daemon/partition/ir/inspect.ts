import { required } from "../../system/collections.js";
import { pooled } from "../../system/pool.js";
import { readModule } from "./module.js";

/**
 * Which of `roots`, in an optimised partition, still reach a call through a pointer or the address
 * of a function that the partition has a copy of. Every OpenMP kernel starts with hundreds of
 * both, and most end with none.
 */
export function findIndirectRoots(text: Uint8Array, roots: readonly string[]): number[] {
  const { entities } = readModule(text, "").summary;
  const users = entities.map((): number[] => []);
  const tainted = new Set<number>();
  for (const [index, { definition, callsIndirectly, addressed }] of entities.entries()) {
    for (const used of definition?.symbols ?? []) users[used]?.push(index);
    const isCopy = (used: number): boolean =>
      required(entities[used]).definition !== null && entities[used]?.kind !== "kernel";
    if (callsIndirectly || addressed.some(isCopy)) tainted.add(index);
  }
  // The set grows on the way.
  for (const index of tainted) for (const user of required(users[index])) tainted.add(user);
  const names = new Set([...tainted].map((index) => entities[index]?.name));
  return roots.flatMap((name, index) => (names.has(name) ? index : []));
}

export const findIndirectRootsInPool = pooled(import.meta.url, findIndirectRoots);
