/** The image for one target: from the cache, from partitions, or from a whole-program link. */

import { cacheKey } from "../cache/cache.js";
import { type Dependencies, findDependencies, verifyUnchanged } from "../device/dependencies.js";
import type { DeviceCommand } from "../device/linker-command.js";
import { type LinkedImage, linkWholeProgram } from "../device/whole-program.js";
import { DeviceLinkFailure, restoreLabels } from "../device/workbench.js";
import type { DeviceGroup, Workshop } from "../device/workshop.js";
import { readImageInPool } from "../inputs/extract.js";
import { Killed } from "../partition/code-generator.js";
import type { Executor } from "../partition/executor.js";
import {
  Effort,
  findCompiler,
  type PartitionedImage,
  PartitionedLink,
  type RecompiledPartition,
} from "../partition/partitioned-link.js";
import { withExecutor } from "../slurm/executor.js";
import { digestOf } from "../system/bytes.js";
import { NeedsWholeProgram } from "../system/errors.js";
import { nameOf } from "../targets/target.js";
import type { FinishedImage } from "../wrap/bundles.js";

/** How an image came to be. */
export interface Provenance {
  readonly isReused: boolean;
  readonly isDownloaded: boolean;
  readonly downloadedPartitionCount: number;
  /** Why there are no partitions, or null if there are. */
  readonly wholeProgramReason: string | null;
  readonly partitions: Pick<PartitionedImage, "partitionCount" | "sharedKernels"> | null;
  readonly recompiled: readonly RecompiledPartition[];
}

export interface DeviceImageResult extends FinishedImage {
  readonly group: DeviceGroup;
  readonly warnings: string;
  readonly provenance: Provenance;
  /** The libraries and other files that its link reads. */
  readonly files: readonly string[];
}

interface Job {
  readonly group: DeviceGroup;
  readonly command: DeviceCommand;
  readonly dependencies: Dependencies;
  readonly shop: Workshop;
}

type Outcome = LinkedImage & Provenance & { readonly identity: string };

function keyOf(mode: string, { group, dependencies, shop }: Job): string {
  return cacheKey(
    mode,
    shop.toolchain.major,
    dependencies.identity,
    group.inputs.map(({ digest }) => digest),
  );
}

async function reuseOrLink<T extends LinkedImage>(
  key: string,
  { dependencies, shop }: Job,
  link: () => Promise<T>,
  store?: (image: T) => void,
): Promise<T & { isReused: boolean; isDownloaded: boolean; identity: string }> {
  const linkAndVerify = async (): Promise<T> => {
    const image = await link();
    await verifyUnchanged(dependencies, shop);
    return image;
  };
  // A stored image would not write the files that the user has asked for.
  if (dependencies.sideEffect !== undefined || shop.keep) {
    const image = await linkAndVerify();
    return { ...image, isReused: false, isDownloaded: false, identity: digestOf(image.bytes) };
  }
  const { value, ...source } = await shop.shared.obtain(key, linkAndVerify, store);
  return { ...value, ...source, identity: key };
}

async function fromWholeProgram(job: Job, wholeProgramReason: string): Promise<Outcome> {
  const key = cacheKey(keyOf("whole image", job), job.dependencies.recordedPaths);
  const image = await reuseOrLink(key, job, () => linkWholeProgram(job.group, job.command, job.shop));
  return { ...image, wholeProgramReason, partitions: null, recompiled: [], downloadedPartitionCount: 0 };
}

/** A string is the reason why the target needs a whole-program link. */
async function fromPartitions(job: Job, executor: Executor): Promise<Outcome | string> {
  const { group, command, dependencies, shop } = job;
  if (shop.settings.isWholeProgram) return "OFFLINK_LTO=whole is set";
  if (group.inputs.every(({ format }) => format !== "bitcode"))
    return "the objects hold no bitcode; compile them with -foffload-lto";
  const key = keyOf("partitioned image", job);
  const refusalKey = cacheKey("refusal", key);
  const refusal = shop.cache.peek<string>(refusalKey);
  if (refusal) return refusal;
  try {
    const [compiler, effort] = [await findCompiler(command, shop), new Effort()];
    const link = async (): Promise<PartitionedImage> =>
      (await PartitionedLink.open({ group, command, dependencies, compiler, executor, effort })).run();
    const store = (image: PartitionedImage): void => shop.cache.putLater(key, image);
    const { partitionCount, sharedKernels, ...image } = await reuseOrLink(key, job, link, store);
    return {
      ...image,
      wholeProgramReason: null,
      partitions: { partitionCount, sharedKernels },
      recompiled: effort.recompiled,
      downloadedPartitionCount: effort.downloadedCount,
    };
  } catch (error) {
    // A whole-program link then gives either the right image or the program's true error, in the linker's own words.
    if (error instanceof DeviceLinkFailure)
      return `with partitions, ${error.message}: ${restoreLabels(error.output, group.inputs).split("\n", 1)}`;
    if (!(error instanceof NeedsWholeProgram)) throw error;
    if (!(error instanceof Killed)) shop.cache.put(refusalKey, error.message, false);
    return error.message;
  }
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
  const job = { group, command, dependencies: await findDependencies(command, shop), shop };
  if (shop.keep) await keepInputs(group, command, shop.keep);
  const partitioned = await withExecutor(shop, (executor) => fromPartitions(job, executor));
  const { bytes, output, identity, ...provenance } =
    typeof partitioned === "string" ? await fromWholeProgram(job, partitioned) : partitioned;
  shop.keep?.(`${nameOf(target)}.img`, [bytes]);
  return {
    ...{ target, kinds: group.kinds, group, bytes, identity, provenance },
    nvlink: command.cuda?.nvlink,
    warnings: command.warnings + restoreLabels(output, inputs),
    files: job.dependencies.files.map(({ fingerprint }) => fingerprint.path),
  };
}
