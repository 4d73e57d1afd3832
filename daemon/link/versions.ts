import type { DeviceGroup } from "../device/workshop.js";
import type { LinkedObject } from "../inputs/host-members.js";
import { ENTRY_SECTIONS } from "../inputs/scan.js";
import { UserError } from "../system/errors.js";
import type { Toolchain } from "../toolchain/toolchain.js";

const SPLIT_SECTIONS: readonly string[] = [ENTRY_SECTIONS.openmp, ENTRY_SECTIONS.cuda, ENTRY_SECTIONS.hip];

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
  for (const { label, producer } of groups.flatMap(({ inputs }) => inputs)) {
    if (producer > toolchain.major) refuse(label, `LLVM ${producer}`);
  }
  const foreignSections = toolchain.hasUnifiedEntries ? SPLIT_SECTIONS : [ENTRY_SECTIONS.unified];
  for (const { object, label, use } of objects) {
    if (use === "unused") continue;
    const producer = object.images.find((image) => image.producer > 0)?.producer;
    const hasForeignEntries = object.entrySections.some((name) => foreignSections.includes(name));
    // Unified entries carry the kind's code, by which the wrapper tells HIP's from the rest.
    const hasForeignKind =
      object.entrySections.includes(ENTRY_SECTIONS.unified) &&
      object.images.some(
        ({ kind, kindCode }) => kind === "hip" && kindCode !== undefined && kindCode !== toolchain.hipKindCode,
      );
    if (!hasForeignEntries && !hasForeignKind) continue;
    const isOlder = hasForeignEntries ? toolchain.hasUnifiedEntries : toolchain.hipKindCode === 4;
    refuse(label, producer ? `LLVM ${producer}` : `${isOlder ? "an older" : "a newer"} LLVM`);
  }
}
