/** Links all targets at once, and gives one answer for them. */

import { type DeviceCommand, deviceCommand, type HostLink } from "../device/linker-command.js";
import { DeviceLinkFailure, restoreLabels } from "../device/workbench.js";
import type { DeviceGroup, Workshop } from "../device/workshop.js";
import { allInOrder, groupBy } from "../system/collections.js";
import { nameOf } from "../targets/target.js";
import type { WrapperCommand } from "./arguments.js";
import { type DeviceImageResult, obtainImage } from "./device-image.js";
import { type DevicePlan, unreadableInputNotes } from "./device-plan.js";
import { mergeDiagnostics } from "./diagnostics.js";
import { hostLibraries } from "./host-link.js";

export function commandFor(
  group: DeviceGroup,
  command: WrapperCommand,
  plan: DevicePlan,
  shop: Workshop,
): Promise<DeviceCommand> {
  const host: HostLink = {
    line: command.host,
    output: command.output,
    libraries: () => hostLibraries(command.host, plan.inputs),
  };
  return deviceCommand(group, command.device, host, shop);
}

/** Every target runs to its end, so that one's failure hides no other's. Throws one failure for all. */
export async function linkDevices(
  command: WrapperCommand,
  plan: DevicePlan,
  shop: Workshop,
): Promise<{ images: DeviceImageResult[]; warnings: string }> {
  const outcomes = await allInOrder(
    plan.groups.map(async (group) => {
      const target = nameOf(group.target);
      try {
        const image = await obtainImage(group, await commandFor(group, command, plan, shop), shop);
        return { target, output: image.warnings, image, failure: "" };
      } catch (error) {
        if (!(error instanceof DeviceLinkFailure)) throw error;
        return { target, output: restoreLabels(error.output, group.inputs), image: undefined, failure: error.message };
      }
    }),
  );
  const warnings = mergeDiagnostics(outcomes);
  const failures = groupBy(
    outcomes.filter(({ failure }) => failure),
    ({ failure }) => failure,
  );
  if (failures.size === 0) return { images: outcomes.flatMap(({ image }) => image ?? []), warnings };
  const summary = [...failures].map(
    ([failure, failed]) => `device link for ${failed.map(({ target }) => target).join(", ")}: ${failure}`,
  );
  throw new DeviceLinkFailure(summary.join("; "), warnings + unreadableInputNotes(plan));
}
