/** Links all targets at once, and gives one answer for them. */

import { type DeviceCommand, deviceCommand, withFiles } from "../device/linker-command.js";
import { DeviceLinkFailure, restoreLabels } from "../device/workbench.js";
import type { DeviceGroup, Workshop } from "../device/workshop.js";
import { allInOrder, groupBy } from "../system/collections.js";
import { UserError } from "../system/errors.js";
import { printable } from "../system/text.js";
import { nameOf } from "../targets/target.js";
import type { FinishedImage } from "../wrap/bundles.js";
import { type DeviceImageResult, obtainImage } from "./device-image.js";
import type { DevicePlan } from "./device-plan.js";
import { mergeDiagnostics, type TargetOutput } from "./diagnostics.js";
import { underJobserver } from "./jobserver.js";
import { undefinedSymbolNotes, unreadableInputNotes } from "./missing-code.js";
import { withProgress } from "./progress.js";
import type { LinkRequest } from "./request.js";

type Outcome = TargetOutput & ({ readonly image: DeviceImageResult } | { readonly failure: string });

export function commandFor(
  group: DeviceGroup,
  { command }: LinkRequest,
  plan: DevicePlan,
  shop: Workshop,
): Promise<DeviceCommand> {
  const host = { line: plan.host, inputs: plan.inputs, triple: command.hostTriple };
  return deviceCommand(group, command.device, host, shop);
}

async function linkTarget(
  group: DeviceGroup,
  request: LinkRequest,
  plan: DevicePlan,
  shop: Workshop,
): Promise<Outcome> {
  const target = nameOf(group.target);
  try {
    const image = await obtainImage(group, await commandFor(group, request, plan, shop), shop);
    return { target, output: image.warnings, image };
  } catch (error) {
    if (!(error instanceof DeviceLinkFailure || error instanceof UserError)) throw error;
    const output = "output" in error ? restoreLabels(error.output, group.inputs) : "";
    return { target, output: `${output}\n${await undefinedSymbolNotes(output, group)}`, failure: error.message };
  }
}

/** Every target runs to its end, so that one's failure hides no other's. Throws one failure for all. */
export async function linkDevices(request: LinkRequest, plan: DevicePlan, shop: Workshop): Promise<FinishedImage[]> {
  const { command, caller } = request;
  const linkAll = (): Promise<Outcome[]> =>
    withProgress(caller, shop.lane, () =>
      allInOrder(plan.groups.map((group) => linkTarget(group, request, plan, shop))),
    );
  if (typeof command.jobs === "number") shop.lane.allow(command.jobs);
  const outcomes = await (command.jobs === "jobserver" ? underJobserver(caller, shop.lane, linkAll) : linkAll());

  const messages = mergeDiagnostics(outcomes);
  const failed = outcomes.filter((outcome) => "failure" in outcome);
  if (failed.length > 0) {
    const summary = [...groupBy(failed, ({ failure }) => failure)].map(
      ([failure, alike]) => `device link for ${alike.map(({ target }) => target).join(", ")}: ${failure}`,
    );
    throw new DeviceLinkFailure(summary.join("; "), messages + unreadableInputNotes(plan));
  }
  if (messages) caller.write(2, printable(messages));
  const images = outcomes.flatMap((outcome) => ("image" in outcome ? outcome.image : []));
  request.images.splice(0, request.images.length, ...images);
  return images;
}

/** For `--dry-run`. */
export async function rehearseDeviceLinks(request: LinkRequest, plan: DevicePlan, shop: Workshop): Promise<void> {
  for (const group of plan.groups) {
    const { argv } = await commandFor(group, request, plan, shop);
    const labels = group.inputs.map(({ label }) => label);
    shop.echo(withFiles(argv, labels, `<${nameOf(group.target)} image>`));
  }
}
