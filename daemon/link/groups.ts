/** Decides which images a link makes, and what goes into each. */

import type { Cache } from "../cache/cache.js";
import type { DeviceGroup } from "../device/workshop.js";
import { type Candidate, selectNeeded } from "../inputs/device-members.js";
import type { LinkedObject } from "../inputs/host-members.js";
import type { DeviceImage } from "../inputs/scan.js";
import { allInOrder, getOrCreate, unique } from "../system/collections.js";
import { Handoff } from "../system/errors.js";
import { linkTargets } from "../targets/link-targets.js";
import { compareTargets, familyOf, serves, type Target } from "../targets/target.js";

/** A link has thousands of images and few targets, so each answer is worked out once. */
export function byTarget<T>(answer: (target: Target) => T): (target: Target) => T {
  const known = new Map<string, Map<string, T>>();
  return ({ triple, arch }) =>
    getOrCreate(
      getOrCreate(known, triple, () => new Map()),
      arch,
      () => answer({ triple, arch }),
    );
}

type TargetOfKind = Target & Pick<DeviceImage, "kind">;

function distinctTargets(objects: readonly LinkedObject[], use: LinkedObject["use"]): TargetOfKind[] {
  const found: TargetOfKind[] = [];
  const kindsOf = byTarget(() => new Set<DeviceImage["kind"]>());
  for (const linked of objects) {
    for (const image of linked.use === use ? linked.object.images : []) {
      const kinds = kindsOf(image);
      if (!kinds.has(image.kind)) found.push(image);
      kinds.add(image.kind);
    }
  }
  return found;
}

/**
 * A library is often built for more archs than the program, so its members choose none, unless the
 * line requests that arch or nothing else on it has device code of their kind.
 */
export function chooseTargets(objects: readonly LinkedObject[], requestedArchs: readonly string[]): Target[] {
  const [named, taken] = [distinctTargets(objects, "named"), distinctTargets(objects, "taken")];
  const isRequested = (target: Target): boolean =>
    requestedArchs.some((arch) => target.arch !== "" && serves(target, { ...target, arch }));
  const chosen = [...named, ...taken.filter(isRequested)];
  const kinds = new Set(chosen.map(({ kind }) => kind));
  const wanted = [...chosen, ...taken.filter(({ kind }) => !kinds.has(kind))];
  const present = unique(wanted.map(byTarget((target) => target)));

  // OpenMP can hold general and specific images side by side, and a GPU may fit only the general one.
  const isHip = [...named, ...taken].some(({ kind }) => kind === "hip");
  const general = isHip ? [] : present.filter(({ arch }) => arch !== "" && requestedArchs.includes(arch));
  const targets = linkTargets(present);
  return [...targets, ...general.filter((target) => !targets.some(({ arch }) => arch === target.arch))].sort(
    compareTargets,
  );
}

interface Offer extends Candidate {
  readonly image: DeviceImage;
  /** Of equal images, the lowest is linked: 0 for a file on the line, 1 for a member that is taken, 2 for the rest. */
  readonly rank: number;
}

function offersFor(target: Target, objects: readonly LinkedObject[]): Offer[] {
  const fits = byTarget((own) => serves(own, target));
  const offers: Offer[] = [];
  for (const { object, label, use } of objects) {
    const inclusion = use !== "unused" ? "always" : object.isDeviceOnly ? "if-exporting" : "if-needed";
    const rank = use === "unused" ? 2 : use === "named" && object.member === undefined ? 0 : 1;
    for (const image of object.images) if (fits(image)) offers.push({ image, label, inclusion, rank });
  }
  return offers;
}

/** Build systems put one object into several archives, and the host link may have reason to take it from each. */
function withoutCopies(offers: readonly Offer[]): readonly Offer[] {
  if (offers.every(({ rank }) => rank === 0)) return offers;
  const originals = new Map<string, Offer>();
  for (const offer of offers) {
    const rival = originals.get(offer.image.digest);
    if (!rival || offer.rank < rival.rank) originals.set(offer.image.digest, offer);
  }
  return offers.filter((offer) => offer.rank === 0 || originals.get(offer.image.digest) === offer);
}

async function gatherGroup(target: Target, objects: readonly LinkedObject[], cache: Cache): Promise<DeviceGroup> {
  const needed = await selectNeeded(withoutCopies(offersFor(target, objects)), cache);
  const kinds = unique(needed.map(({ image, inclusion }) => (inclusion === "always" ? image.kind : null)))
    .filter((kind) => kind !== null)
    .sort();
  if (kinds.includes("sycl")) throw new Handoff("offlink does not link SYCL");
  if (!familyOf(target.triple)) throw new Handoff(`offlink does not link for ${target.triple}`);
  const inputs = needed.map(({ image: { format, producer, digest, location, features }, label }) => ({
    format,
    producer,
    digest,
    location,
    features,
    label,
  }));
  return { target, kinds, inputs };
}

export async function groupByTarget(
  targets: readonly Target[],
  objects: readonly LinkedObject[],
  cache: Cache,
): Promise<DeviceGroup[]> {
  const groups = await allInOrder(targets.map((target) => gatherGroup(target, objects, cache)));
  return groups.filter(({ kinds }) => kinds.length > 0);
}
