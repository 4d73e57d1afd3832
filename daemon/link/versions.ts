import type { DeviceGroup } from "../device/workshop.js";
import type { LinkedObject } from "../inputs/host-members.js";
import { ENTRY_SECTIONS, type HostObject } from "../inputs/scan.js";
import { Handoff, UserError } from "../system/errors.js";
import type { Toolchain } from "../toolchain/toolchain.js";

const SPLIT_SECTIONS: readonly string[] = [ENTRY_SECTIONS.openmp, ENTRY_SECTIONS.cuda, ENTRY_SECTIONS.hip];

/** Nothing for an object whose entries the toolchain's registration code and runtime can read. */
function ageOf(object: HostObject, toolchain: Toolchain): "an older" | "a newer" | undefined {
  const { entrySections, hasWideEntries, images } = object;
  const isUnified = entrySections.includes(ENTRY_SECTIONS.unified);
  if (toolchain.hasUnifiedEntries && entrySections.some((name) => SPLIT_SECTIONS.includes(name))) return "an older";
  if (!toolchain.hasUnifiedEntries && isUnified) return "a newer";
  if (hasWideEntries === !toolchain.hasWideEntries) return hasWideEntries ? "a newer" : "an older";
  // Unified entries carry the kind's code, by which the wrapper tells HIP's from the rest.
  const hasOlderKind = images.some(({ kind, kindCode = 4 }) => kind === "hip" && kindCode < toolchain.hipKindCode);
  return isUnified && hasOlderKind ? "an older" : undefined;
}

/** Objects of another LLVM would link, and then fail at run time with their kernels unregistered. */
export function refuseMismatchedVersions(
  objects: readonly LinkedObject[],
  groups: readonly DeviceGroup[],
  toolchain: Toolchain,
): void {
  const refuse = (label: string, version: string): never => {
    const remedy = "compile and link with the same LLVM version";
    throw new UserError(
      `${label}: compiled by ${version}, but the link uses LLVM ${toolchain.major} (${toolchain.clang}); ${remedy}`,
    );
  };
  for (const { inputs } of groups) {
    const newer = inputs.find(({ producer }) => producer > toolchain.major);
    if (newer) refuse(newer.label, `LLVM ${newer.producer}`);
  }
  for (const { object, label, use } of objects) {
    const age = use === "unused" ? undefined : ageOf(object, toolchain);
    if (!age) continue;
    const producer = object.images.find((image) => image.producer > 0)?.producer;
    // A vendor's compiler may be a snapshot from between two releases.
    if (producer === toolchain.major)
      throw new Handoff(`${label} has offload entries unlike those of the LLVM ${producer} release`);
    refuse(label, producer ? `LLVM ${producer}` : `${age} LLVM`);
  }
}
