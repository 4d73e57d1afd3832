/** Decides which images a link makes, and what goes into each. */

import type { Cache } from "../cache/cache.js";
import type { DeviceGroup } from "../device/workshop.js";
import { selectNeeded } from "../inputs/device-members.js";
import type { LinkedObject } from "../inputs/host-members.js";
import type { DeviceImage } from "../inputs/scan.js";
import { allInOrder, getOrCreate, unique } from "../system/collections.js";
import { Handoff } from "../system/errors.js";
import { linkTargets } from "../targets/link-targets.js";
import { compareTargets, familyOf, keyOf, serves, type Target } from "../targets/target.js";

function distinctTargets(images: readonly DeviceImage[]): Target[] {
  return [...new Map(images.map(({ triple, arch }) => [keyOf({ triple, arch }), { triple, arch }])).values()];
}

/**
 * A library is often built for more archs than the program, so its members choose none, unless the
 * line requests that arch or nothing else on it has device code of their kind.
 */
export function chooseTargets(objects: readonly LinkedObject[], requestedArchs: readonly string[]): Target[] {
  const imagesOf = (use: LinkedObject["use"]): DeviceImage[] =>
    objects.flatMap((linked) => (linked.use === use ? linked.object.images : []));
  const [named, taken] = [imagesOf("named"), imagesOf("taken")];
  const isRequested = (target: Target): boolean =>
    requestedArchs.some((arch) => target.arch !== "" && serves(target, { ...target, arch }));
  const chosen = [...named, ...taken.filter(isRequested)];
  const kinds = new Set(chosen.map(({ kind }) => kind));
  const present = distinctTargets([...chosen, ...taken.filter(({ kind }) => !kinds.has(kind))]);

  // OpenMP can hold general and specific images side by side, and a GPU may fit only the general one.
  const isHip = [...named, ...taken].some(({ kind }) => kind === "hip");
  const general = isHip ? [] : present.filter(({ arch }) => arch !== "" && requestedArchs.includes(arch));
  const targets = linkTargets(present);
  return [...targets, ...general.filter((target) => !targets.some(({ arch }) => arch === target.arch))].sort(
    compareTargets,
  );
}

/** Build systems put one object into several archives, and the host link may have reason to take it from each. */
function withoutCopies(objects: readonly LinkedObject[]): readonly LinkedObject[] {
  const isPlain = ({ object, use }: LinkedObject): boolean => use === "named" && object.member === undefined;
  if (objects.every(isPlain)) return objects;
  const contentsOf = ({ object }: LinkedObject): string =>
    object.images.map(({ arch, digest }) => arch + digest).join();
  const originals = new Map<string, LinkedObject>();
  for (const linked of [...objects.filter(isPlain), ...objects.filter(({ use }) => use !== "unused"), ...objects]) {
    getOrCreate(originals, contentsOf(linked), () => linked);
  }
  return objects.filter((linked) => isPlain(linked) || originals.get(contentsOf(linked)) === linked);
}

async function gatherGroup(target: Target, objects: readonly LinkedObject[], cache: Cache): Promise<DeviceGroup> {
  const candidates = objects.flatMap(({ object, label, use }) => {
    const inclusion = use !== "unused" ? "always" : object.isDeviceOnly ? "if-exporting" : "if-needed";
    return object.images.flatMap((image) => (serves(image, target) ? ({ image, label, inclusion } as const) : []));
  });
  const needed = await selectNeeded(candidates, cache);
  const kinds = unique(needed.flatMap(({ image, inclusion }) => (inclusion === "always" && image.kind) || [])).sort();
  if (kinds.includes("sycl")) throw new Handoff("offlink does not link SYCL");
  if (!familyOf(target.triple)) throw new Handoff(`offlink does not link for ${target.triple}`);
  return { target, kinds, inputs: needed.map(({ image, label }) => ({ ...image, label })) };
}

export async function groupByTarget(
  targets: readonly Target[],
  objects: readonly LinkedObject[],
  cache: Cache,
): Promise<DeviceGroup[]> {
  const distinct = withoutCopies(objects);
  const groups = await allInOrder(targets.map((target) => gatherGroup(target, distinct, cache)));
  return groups.filter(({ kinds }) => kinds.length > 0);
}
