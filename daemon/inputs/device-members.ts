/** The archive members whose device code is needed although the host link does not take them. */

import { type Cache, cacheKey } from "../cache/cache.js";
import { rangeOf } from "../images/range.js";
import { type LinkerSymbol, readSymbols } from "../images/symbols.js";
import { getOrCreate } from "../system/collections.js";
import { blaming } from "../system/errors.js";
import { pooled } from "../system/pool.js";
import { type ImageReference, readImage } from "./extract.js";
import { takenUnits, type Unit } from "./extraction.js";

export interface Candidate {
  readonly image: ImageReference;
  readonly label: string;
  /** `if-exporting` is for a runtime, whose variables the host finds by name with no reference to show for it. */
  readonly inclusion: "always" | "if-exporting" | "if-needed";
}

function symbolsOf(image: ImageReference, label: string): LinkerSymbol[] | undefined {
  return blaming(label, () => readSymbols(rangeOf(readImage(image))));
}

function findNeeded(candidates: readonly Candidate[]): boolean[] {
  const optional = candidates.map(({ image, label, inclusion }) =>
    inclusion === "always" ? [] : symbolsOf(image, label),
  );
  const isIncluded = candidates.map(
    ({ inclusion }, index) =>
      inclusion === "always" ||
      (inclusion === "if-exporting" && !!optional[index]?.some(({ isDefined, isHidden }) => isDefined && !isHidden)),
  );
  if (!isIncluded.includes(false)) return isIncluded;

  const tables = candidates.map(({ image, label, inclusion }, index) =>
    inclusion === "always" ? symbolsOf(image, label) : optional[index],
  );
  if (tables.includes(undefined)) return candidates.map(() => true);
  const units = tables.map((symbols = [], index): Unit => ({ role: isIncluded[index] ? "object" : "member", symbols }));
  // With all objects first, no member displaces a definition that one of them has.
  const ordered = ["object", "member"].flatMap((role) => units.filter((unit) => unit.role === role));
  const taken = takenUnits(ordered, { flavour: "lld", required: [] });
  return units.map((unit) => taken.has(unit));
}

/** Each symbol that no input defines, with the inputs that refer to it. */
function findUnresolved(inputs: readonly (ImageReference & { label: string })[]): [string, string[]][] {
  const users = new Map<string, string[]>();
  const defined = new Set<string>();
  for (const input of inputs) {
    for (const { name, isDefined } of symbolsOf(input, input.label) ?? []) {
      if (isDefined) defined.add(name);
      else getOrCreate(users, name, () => []).push(input.label);
    }
  }
  return [...users].filter(([name]) => !defined.has(name));
}

export const findUnresolvedInPool = pooled(import.meta.url, findUnresolved);
const findNeededInPool = pooled(import.meta.url, findNeeded);

export async function selectNeeded<C extends Candidate>(candidates: readonly C[], cache: Cache): Promise<C[]> {
  if (candidates.every(({ inclusion }) => inclusion === "always")) return [...candidates];
  const key = cacheKey(
    "device members",
    candidates.map(({ image, inclusion }) => [image.digest, inclusion]),
  );
  let isNeeded = cache.peek<boolean[]>(key);
  if (!isNeeded) {
    isNeeded = await findNeededInPool(candidates.map(({ image, label, inclusion }) => ({ image, label, inclusion })));
    cache.put(key, isNeeded, false);
  }
  return candidates.filter((_, index) => isNeeded[index]);
}
