/** Tells the user of device code that a link lacks, and where to look for it. */

import type { DeviceGroup } from "../device/workshop.js";
import { findUnresolvedInPool } from "../inputs/device-members.js";
import type { LinkedObject } from "../inputs/host-members.js";
import { unique } from "../system/collections.js";
import { listSome } from "../system/text.js";
import { nameOf, serves, type Target } from "../targets/target.js";
import type { DevicePlan } from "./device-plan.js";
import { byTarget } from "./groups.js";

const MOST_NAMED = 10;
/** As lld, mold, GNU ld and nvlink put it. */
const UNDEFINED_SYMBOL = /undefined (?:\w+ )?symbol: (.+)|undefined reference to [`'](.+?)'/gi;

function lackWarning(arch: string, lacking: readonly LinkedObject[]): string[] {
  if (lacking.length === 0) return [];
  const labels = lacking.map(({ label }) => label);
  const builtFor = unique(lacking.flatMap(({ object }) => object.images.map(nameOf)));
  return [
    `no ${arch} code in ${listSome(labels, MOST_NAMED)} (built for ${listSome(builtFor, MOST_NAMED)}), ` +
      "whose kernels and variables will be missing on that target",
  ];
}

/** Such a program links, and then fails on that GPU when it launches the kernel. */
export function missingCodeWarnings(plan: DevicePlan, requestedArchs: readonly string[]): string[] {
  const { groups, objects, inputs } = plan;
  const registering = objects.filter(({ object, use }) => use !== "unused" && object.entrySections.length > 0);
  const without = (isFit: (own: Target) => boolean): LinkedObject[] => {
    const fits = byTarget(isFit);
    return registering.filter(({ object }) => !object.images.some(fits));
  };

  const ofGroups = groups.flatMap(({ target, kinds }) => {
    const lacking = without((image) => serves(image, target));
    const ofItsKinds = lacking.filter(({ object }) => object.images.some(({ kind }) => kind && kinds.includes(kind)));
    return lackWarning(nameOf(target), ofItsKinds);
  });
  const ofUnlinkedArchs = unique(requestedArchs)
    .filter((arch) => !groups.some(({ target }) => target.arch !== "" && serves(target, { ...target, arch })))
    .flatMap((arch) =>
      lackWarning(
        arch,
        without((image) => serves(image, { ...image, arch })),
      ),
    );
  // The verdict is the host linker's, since a script in its place may search folders that we cannot know.
  const ofLibraries = unique(inputs.missingLibraries).map(
    (library) => `cannot find ${library}, so any device code in it is not linked`,
  );
  return [...ofLibraries, ...ofGroups, ...ofUnlinkedArchs];
}

/** A file that we could make nothing of may be why device code is missing. */
export function unreadableInputNotes({ inputs }: DevicePlan): string {
  return inputs.files
    .filter(({ contents }) => contents.kind === "unknown")
    .map(({ name }) => `offlink: note: ${name} is not an object, a library or a linker script\n`)
    .join("");
}

/** Linkers print `ns::f(int)` for `_ZN2ns1fEi`, in which each identifier follows its length. */
function mayBeShownAs(symbol: string, shown: string): boolean {
  if (!symbol.startsWith("_Z")) return symbol === shown;
  const identifiers = shown.replace(/[(<].*/, "").match(/\w+/g) ?? [];
  const last = identifiers.at(-1) ?? "";
  return symbol === shown || symbol.includes(`${last.length}${last}`);
}

/** After LTO a linker no longer knows which input a reference came from. The inputs' symbol tables do. */
export async function undefinedSymbolNotes(output: string, { inputs }: DeviceGroup): Promise<string> {
  const shown = unique([...output.matchAll(UNDEFINED_SYMBOL)].map(([, bare, quoted]) => bare ?? quoted ?? ""));
  if (shown.length === 0 || inputs.every(({ format }) => format !== "bitcode")) return "";
  const unresolved = await findUnresolvedInPool(inputs);
  return unresolved
    .filter(([symbol]) => shown.some((text) => mayBeShownAs(symbol, text)))
    .map(([symbol, users]) => `offlink: note: ${symbol} is used by ${listSome(users, MOST_NAMED)}\n`)
    .join("");
}
