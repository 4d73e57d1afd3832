/** From the wrapper's command to the device links that it calls for. */

import type { DeviceGroup } from "../device/workshop.js";
import { findLinkedObjects, type LinkedObject } from "../inputs/host-members.js";
import { hasOption, type LinkerLine, withTrueFlavour } from "../inputs/linker-line.js";
import { type InputFile, type ResolvedInputs, resolveInputs } from "../inputs/resolve.js";
import { unique } from "../system/collections.js";
import { InputChanged, UserError } from "../system/errors.js";
import { realPathOf } from "../system/files.js";
import { findChanged } from "../system/fingerprint.js";
import type { FinishedImage } from "../wrap/bundles.js";
import { isWrappedKind, type WrappedKind } from "../wrap/registration-source.js";
import { chooseTargets, groupByTarget } from "./groups.js";
import { readOverrideImage } from "./override-images.js";
import { contextOf, type LinkRequest } from "./request.js";

export interface DevicePlan {
  readonly host: LinkerLine;
  readonly inputs: ResolvedInputs;
  /** The inputs that hold device code. */
  readonly carriers: readonly InputFile[];
  readonly objects: readonly LinkedObject[];
  readonly groups: readonly DeviceGroup[];
  readonly overrides: readonly (FinishedImage & { readonly file: string })[];
  /** Each gets a bundle and a wrapper object. */
  readonly kinds: readonly WrappedKind[];
}

function refuseBundles({ files }: ResolvedInputs): void {
  const bundle = files.find(({ contents }) => contents.kind === "bundle");
  if (!bundle) return;
  throw new UserError(
    `${bundle.name}: no host linker reads an offload bundle, which HIP's older driver writes under -flto; ` +
      "compile with --offload-new-driver or without -flto",
  );
}

export async function planDeviceLinks(request: LinkRequest): Promise<DevicePlan> {
  const { command } = request;
  const context = contextOf(request);
  // Asked what it is, a linker answers and links nothing.
  const isQuestion = hasOption(command.host, "version", "help", "target-help");
  const overrides = isQuestion ? [] : command.overrideImages.map((option) => readOverrideImage(option, context.cwd));
  const isScanned = !isQuestion && overrides.length === 0;
  const inputs = await resolveInputs(isScanned ? command.host : { ...command.host, inputs: [] }, context);
  refuseBundles(inputs);

  const carriers = inputs.files.filter(({ contents }) => "objects" in contents && contents.objects.length > 0);
  const dependsOnFlavour =
    carriers.some(({ contents, isLazy }) => contents.kind === "archive" || isLazy) ||
    (carriers.length + overrides.length > 0 && hasOption(command.host, "gc-sections"));
  const host = dependsOnFlavour && !command.isDryRun ? await withTrueFlavour(command.host, context) : command.host;

  const objects = await findLinkedObjects(inputs, host, context.cache);
  const groups = await groupByTarget(chooseTargets(objects, command.requestedArchs), objects, context.cache);
  const kinds = unique([...groups, ...overrides].flatMap((source) => source.kinds.filter(isWrappedKind))).sort();
  return { host, inputs, carriers, objects, groups, overrides, kinds };
}

/** The host linker reads the objects long after we did, and must not pair new host code with old device code. */
export function verifyInputsUnchanged({ carriers }: DevicePlan, output: string): void {
  // `-r a.o b.o -o a.o` changes an input itself, and a second link would add b.o again.
  const isOutput = (path: string): boolean => realPathOf(path) === realPathOf(output);
  const changed = [...findChanged(carriers.flatMap(({ fingerprints }) => fingerprints))].find(
    ({ path }) => !isOutput(path),
  );
  if (changed) throw new InputChanged(changed.path);
}
