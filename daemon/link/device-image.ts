/** The image for one target: from the cache, from partitions, or from a whole-program link. */

import { cacheKey } from "../cache/cache.js";
import { type Dependencies, findDependencies, verifyUnchanged } from "../device/dependencies.js";
import type { DeviceCommand } from "../device/linker-command.js";
import { type LinkedImage, linkWholeProgram } from "../device/whole-program.js";
import { restoreLabels } from "../device/workbench.js";
import type { DeviceGroup, Workshop } from "../device/workshop.js";
import { readImageInPool } from "../inputs/extract.js";
import { digestOf } from "../system/bytes.js";
import { nameOf } from "../targets/target.js";
import type { FinishedImage } from "../wrap/bundles.js";

export interface DeviceImageResult extends FinishedImage {
  readonly group: DeviceGroup;
  readonly warnings: string;
  readonly isReused: boolean;
  /** The libraries and other files that its link reads. */
  readonly files: readonly string[];
}

async function build(
  group: DeviceGroup,
  command: DeviceCommand,
  dependencies: Dependencies,
  shop: Workshop,
): Promise<LinkedImage> {
  const image = await linkWholeProgram(group, command, shop);
  await verifyUnchanged(dependencies, shop);
  return image;
}

async function keepInputs(
  { target, inputs }: DeviceGroup,
  command: DeviceCommand,
  keep: NonNullable<Workshop["keep"]>,
): Promise<void> {
  for (const [index, input] of inputs.entries()) {
    const stem = input.label.replace(/^.*[/(]|(\.[^./(]*)?\)?$/g, "");
    const extension = input.format === "bitcode" ? "bc" : command.cuda ? "cubin" : "o";
    keep(`${nameOf(target)}.input${index}.${stem}.${extension}`, [await readImageInPool(input)]);
  }
}

export async function obtainImage(
  group: DeviceGroup,
  command: DeviceCommand,
  shop: Workshop,
): Promise<DeviceImageResult> {
  const { target, inputs } = group;
  const dependencies = await findDependencies(command, shop);
  const key = cacheKey(
    "image",
    shop.toolchain.major,
    shop.settings.isWholeProgram,
    dependencies.identity,
    inputs.map(({ digest }) => digest),
  );
  const mustRun = dependencies.sideEffect !== undefined || shop.keep !== undefined;
  if (shop.keep) await keepInputs(group, command, shop.keep);

  const make = (): Promise<LinkedImage> => build(group, command, dependencies, shop);
  const { value, isReused } = mustRun
    ? { value: await make(), isReused: false }
    : await shop.cache.obtain(key, shop.signal, make);
  shop.keep?.(`${nameOf(target)}.img`, [value.bytes]);
  return {
    target,
    kinds: group.kinds,
    group,
    bytes: value.bytes,
    identity: mustRun ? digestOf(value.bytes) : key,
    nvlink: command.cuda?.nvlink,
    warnings: command.warnings + restoreLabels(value.output, inputs),
    isReused,
    files: dependencies.files.map(({ fingerprint }) => fingerprint.path),
  };
}
