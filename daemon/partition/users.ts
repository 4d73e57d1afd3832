import { getOrCreate } from "../system/collections.js";

/** `seeds`, and those of `candidates` from which one can be reached by following `usesOf`. */
export function withAllUsers<T>(seeds: Iterable<T>, candidates: Iterable<T>, usesOf: (item: T) => Iterable<T>): Set<T> {
  const found = new Set(seeds);
  if (found.size === 0) return found;
  const users = new Map<T, T[]>();
  for (const user of candidates) {
    if (!found.has(user)) for (const used of usesOf(user)) getOrCreate(users, used, () => []).push(user);
  }
  // The set grows on the way.
  for (const item of found) for (const user of users.get(item) ?? []) found.add(user);
  return found;
}
