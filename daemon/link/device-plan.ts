/** From the wrapper's command to the device links that it calls for. */

import type { DeviceGroup } from "../device/workshop.js";
import { findLinkedObjects, type LinkedObject } from "../inputs/host-members.js";
import { type ResolvedInputs, resolveInputs } from "../inputs/resolve.js";
import { InputChanged, UserError } from "../system/errors.js";
import { isUnchanged } from "../system/fingerprint.js";
import type { ProbeContext } from "../toolchain/probe.js";
import type { WrapperCommand } from "./arguments.js";
import { chooseTargets, groupByTarget } from "./groups.js";

export interface DevicePlan {
  readonly inputs: ResolvedInputs;
  readonly objects: readonly LinkedObject[];
  readonly groups: readonly DeviceGroup[];
}

export async function planDeviceLinks(command: WrapperCommand, context: ProbeContext): Promise<DevicePlan> {
  const line = command.overrideImages.length > 0 ? { ...command.host, inputs: [] } : command.host;
  const inputs = await resolveInputs(line, context);
  const objects = await findLinkedObjects(inputs, line, context.cache);
  const groups = await groupByTarget(chooseTargets(objects, command.requestedArchs), objects, context.cache);
  // The host linker would say so too, but only after a device link that may take hours and fail for want of it.
  if (groups.length > 0 && inputs.missingLibraries.length > 0) {
    throw new UserError(`unable to find library ${[...new Set(inputs.missingLibraries)].join(", ")}`);
  }
  return { inputs, objects, groups };
}

/** The host linker reads the objects long after we did, and must not pair new host code with old device code. */
export function verifyInputsUnchanged({ inputs }: DevicePlan): void {
  for (const { contents, fingerprints, name } of inputs.files) {
    if ("objects" in contents && contents.objects.length > 0 && !fingerprints.every(isUnchanged))
      throw new InputChanged(name);
  }
}

/** A file that we could make nothing of may be why device code is missing. */
export function unreadableInputNotes({ inputs }: DevicePlan): string {
  const unreadable = inputs.files.filter(({ contents }) => contents.kind === "unknown");
  return unreadable
    .map(({ name }) => `offlink: note: ${name} is not an object, a library or a linker script\n`)
    .join("");
}
