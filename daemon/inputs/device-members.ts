/** The archive members whose device code is needed although the host link does not take them. */

import { type Cache, cacheKey } from "../cache/cache.js";
import { rangeOf } from "../images/range.js";
import { readSymbols } from "../images/symbols.js";
import { blaming } from "../system/errors.js";
import { pooled } from "../system/pool.js";
import { type ImageReference, readImage } from "./extract.js";
import { takenUnits } from "./extraction.js";

export interface Candidate {
  readonly image: ImageReference;
  readonly label: string;
  /** `if-exporting` is for a runtime, whose variables the host finds by name with no reference to show for it. */
  readonly inclusion: "always" | "if-exporting" | "if-needed";
}

export function findNeeded(candidates: readonly Candidate[]): boolean[] {
  const tables = candidates.map(({ image, label }) => blaming(label, () => readSymbols(rangeOf(readImage(image)))));
  if (tables.includes(undefined)) return candidates.map(() => true);
  const units = candidates.map(({ inclusion }, index) => {
    const symbols = tables[index] ?? [];
    const isExporting = (): boolean => symbols.some(({ isDefined, isHidden }) => isDefined && !isHidden);
    const isIncluded = inclusion === "always" || (inclusion === "if-exporting" && isExporting());
    return { role: isIncluded ? ("object" as const) : ("member" as const), scope: "", symbols };
  });
  // With all objects first, no member displaces a definition that one of them has.
  const taken = takenUnits(units, [], "mold");
  return units.map((unit) => taken.has(unit));
}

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
