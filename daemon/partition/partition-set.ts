/**
 * All the partitions of one image, as one entry of the team's cache. Another checkout of the same
 * sources has other unit IDs, and so other objects and another image. With the set it need not
 * plan its partitions and ask for each, but only give them its own names and link them.
 */

import { cacheKey } from "../cache/cache.js";
import type { DeviceInput, Workshop } from "../device/workshop.js";
import { allInOrder, required, unique } from "../system/collections.js";
import type { CompiledObject } from "./compile.js";
import { MIN_UNIT_ID_LENGTH, type Outline } from "./ir/outline.js";
import type { ModuleLoader } from "./modules.js";

export interface Part extends Omit<CompiledObject, "needs"> {
  readonly realNames: readonly string[];
  readonly hasStructors: boolean;
  /** Of its files under `--save-temps`. */
  readonly stem: string;
}

/** All that the last link of an image needs. */
export interface PartitionSet {
  readonly parts: readonly Part[];
  readonly sharedKernels: readonly string[];
  /** Symbols for which the link takes members of static libraries. */
  readonly wanted: readonly string[];
}

export interface Lookup {
  readonly inputs: readonly DeviceInput[];
  /** All else that shapes the image. */
  readonly identity: unknown;
  readonly loader: ModuleLoader;
  readonly shop: Workshop;
  readonly target: string;
}

export interface NewPartitionSet {
  readonly set: PartitionSet;
  /** The names that the objects hold for good. */
  compiledNames(): readonly string[];
}

const HASH = new RegExp(`[0-9a-f]{${MIN_UNIT_ID_LENGTH},}`, "g");

function renamed(
  { parts, sharedKernels, wanted }: PartitionSet,
  from: readonly string[],
  to: readonly string[],
): PartitionSet {
  const ours = new Map(from.map((id, index) => [id, required(to[index])]));
  const rename = (name: string): string => name.replace(HASH, (id) => ours.get(id) ?? id);
  return {
    parts: parts.map((part) => ({ ...part, realNames: part.realNames.map(rename) })),
    sharedKernels: sharedKernels.map(rename),
    wanted,
  };
}

export async function obtainPartitionSet(
  { inputs, identity, loader, shop, target }: Lookup,
  compile: () => Promise<NewPartitionSet>,
): Promise<PartitionSet & { isDownloaded: boolean }> {
  if (!shop.shared.hasServer || shop.keep) return { ...(await compile()).set, isDownloaded: false };

  const outlineOf = (input: DeviceInput): Outline | Promise<Outline> =>
    input.format === "bitcode" ? loader.outlineOf(input) : { digest: input.digest, unitIds: [] };
  const outlines = await shop.timeline.step("outline modules", () => allInOrder(inputs.map(outlineOf)), target);
  // Numbered across modules, since two that have one ID share the symbols that hold it.
  const unitIds = unique(outlines.flatMap((outline) => outline.unitIds));
  const numbers = new Map(unitIds.map((id, index) => [id, index]));
  const modules = outlines.map((outline) => [outline.digest, outline.unitIds.map((id) => numbers.get(id))]);
  const key = cacheKey("partition set", identity, modules);

  const stored = await shop.shared.download<PartitionSet & { unitIds: string[] }>(key);
  if (stored) return { ...renamed(stored, stored.unitIds, unitIds), isDownloaded: true };

  const { set, compiledNames } = await compile();
  // With debug information, a partition is compiled under its real names.
  const isPortable = (name: string): boolean => !name.match(HASH)?.some((id) => numbers.has(id));
  if (shop.shared.isWritable && compiledNames().every(isPortable)) shop.shared.upload(key, { ...set, unitIds });
  return { ...set, isDownloaded: false };
}
