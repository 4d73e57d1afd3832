/** Whether files will run on a GPU. Each container is loaded by itself, so each needs an image that fits. */

import { basename, dirname } from "node:path";
import type { CheckResult, FileVerdict, Gap, GpuVerdict } from "../../client/results.js";
import { required, unique } from "../system/collections.js";
import { UserError } from "../system/errors.js";
import type { Surroundings } from "../system/processes.js";
import { type Gpu, parseGpu } from "../targets/gpu.js";
import { findLocalGpus } from "../targets/local-gpus.js";
import { type Choice, choose, describeDriverFor } from "../targets/selection.js";
import { formatTargetId, NVIDIA_TRIPLE, nameOf, parseTargetId } from "../targets/target.js";
import { type LoadedFile, withLibraries } from "./libraries.js";
import { type ListedContainer, type ListedImage, listingsOf } from "./listing.js";
import { expandPaths } from "./paths.js";

export interface CheckRequest {
  readonly paths: readonly string[];
  /** The default is this machine's. */
  readonly gpus?: readonly string[] | undefined;
}

function describe(image: ListedImage): string {
  const { format } = image;
  return format === "ptx" || format === "ltoir" ? `${nameOf(image)} (${format})` : nameOf(image);
}

/** A bundle takes no `gfx90a` beside `gfx90a:xnack+`, so the flag states the features that its other images state. */
function fixFor(images: readonly ListedImage[], gpu: Gpu): string {
  const { processor, features } = parseTargetId(gpu.arch);
  const stated = images.map(({ arch }) => parseTargetId(arch)).find((id) => id.processor === processor)?.features;
  const flag = `--offload-arch=${formatTargetId({ processor, features: new Map([...features].filter(([name]) => stated?.has(name))) })}`;
  const mayBeNvcc = gpu.triple === NVIDIA_TRIPLE && images.some(({ container }) => container === "fatbin");
  return mayBeNvcc
    ? `-gencode arch=${processor.replace("sm", "compute")},code=${processor} (nvcc) or ${flag} (clang)`
    : flag;
}

function driverNote({ arch, ptxVersion = 0 }: ListedImage): string[] {
  const driver = describeDriverFor(ptxVersion);
  return driver ? [`its ${arch} PTX is version ${(ptxVersion / 10).toFixed(1)}, which needs ${driver}`] : [];
}

function notesOn(
  { images, isRelocatable }: ListedContainer,
  choice: Choice<ListedImage> | undefined,
  gpu: Gpu,
): string[] {
  if (!choice) {
    const withNewerDriver = choose(images, { ...gpu, driver: undefined }, isRelocatable);
    return withNewerDriver ? driverNote(withNewerDriver.best).map((note) => `${note}, and this is ${gpu.driver}`) : [];
  }
  const { best, taken } = choice;
  const notes = gpu.driver === undefined ? driverNote(best) : [];
  if (isRelocatable) notes.push("its device code is not linked yet, and is judged by what it was compiled for");
  else if (best.offloadKind === "openmp" && best.arch.includes("-generic"))
    notes.push("OpenMP takes a generic image only where its runtime and ROCm are new enough to know generic targets");
  if (taken) {
    const runtime = best.offloadKind === "hip" ? "HIP" : "OpenMP";
    const verdict = taken.runs
      ? `though ${nameOf(best)} is better`
      : `and fails on it, though ${nameOf(best)} would run`;
    notes.push(`the ${runtime} runtime takes ${nameOf(taken.image)}, which stands first, ${verdict}`);
  }
  return notes;
}

/**
 * A library such as rocBLAS keeps a folder of code objects, each named for its arch, and opens only
 * the GPU's own. Gives that folder, for such a container.
 */
function folderOfAlternatives({ path }: LoadedFile, { images: [image] }: ListedContainer): string | undefined {
  if (!image || image.section !== null || image.container === "object-bundle") return undefined;
  const place = image.member === null ? path : `${path}/${image.member}`;
  const { processor } = parseTargetId(image.arch);
  const isNamedForIt = processor !== "" && basename(place).replaceAll("_", "").includes(processor.replace("_", ""));
  return isNamedForIt ? dirname(place) : undefined;
}

/** The containers that a program on this GPU would not load. A file that the user named always counts. */
function unusedContainers(files: readonly LoadedFile[], named: ReadonlySet<string>, gpu: Gpu): Set<ListedContainer> {
  const all = files.flatMap((file) =>
    file.listing.containers.map((container) => ({
      container,
      folder:
        named.has(file.name) && container.images[0]?.member === null
          ? undefined
          : folderOfAlternatives(file, container),
    })),
  );
  const fits = (container: ListedContainer): boolean =>
    choose(container.images, gpu, container.isRelocatable) !== undefined;
  const covered = new Set(all.flatMap(({ container, folder }) => (folder && fits(container) ? folder : [])));
  const unused = all.filter(
    ({ container, folder = "" }) => container.isSuperseded || (covered.has(folder) && !fits(container)),
  );
  return new Set(unused.map(({ container }) => container));
}

async function judgeFile(
  file: LoadedFile,
  containers: readonly ListedContainer[],
  gpu: Gpu,
  errors: Set<string>,
): Promise<FileVerdict> {
  const judged = containers.map((container) => ({
    container,
    choice: choose(container.images, gpu, container.isRelocatable),
  }));
  const uncovered = judged.filter(({ choice }) => !choice);
  // Only a "no" has to name kernels, so only then are images read.
  const sampled = uncovered.length > 0 ? (await listingsOf([file.path], "samples"))[0] : undefined;
  for (const error of sampled?.errors ?? []) errors.add(file.name + error);
  const samples = new Map(sampled?.containers.map(({ images, sample }) => [images[0]?.containerIndex, sample]));

  const gaps = uncovered.flatMap(({ container: { images } }): Gap | [] => {
    const { member, containerIndex } = required(images[0]);
    const sample = samples.get(containerIndex);
    if (sample?.isEmpty) return [];
    const present = unique(images.map(describe));
    return { member, containerIndex, kernels: sample?.kernels ?? null, present, fix: fixFor(images, gpu) };
  });
  const choices = judged.flatMap(({ choice }) => choice ?? []);
  return {
    file: file.name,
    neededBy: file.neededBy?.name ?? null,
    runs: gaps.length === 0 && choices.every(({ taken }) => taken?.runs ?? true),
    jit: choices.some(({ isJit }) => isJit),
    containers: choices.length + gaps.length,
    selected: unique(choices.map(({ best }) => describe(best))),
    gaps,
    notes: unique(judged.flatMap(({ container, choice }) => notesOn(container, choice, gpu))),
  };
}

export async function checkFiles(request: CheckRequest, surroundings: Surroundings): Promise<CheckResult> {
  const found = request.gpus?.length ? request.gpus.map(parseGpu) : await findLocalGpus(surroundings);
  if (found.length === 0)
    throw new UserError("found no GPU on this machine; name one, as in --gpu gfx90a or --gpu sm_90");
  const named = await expandPaths(surroundings.cwd, request.paths, surroundings.signal);
  const { loaded, errors: missing } = await withLibraries(named.files, surroundings);
  const unreadable = loaded.flatMap(({ name, listing }) => listing.errors.map((error) => name + error));
  const names = new Set(request.paths);
  const foreign = loaded
    .filter(({ name, listing }) => listing.isForeign && names.has(name))
    .map(({ name }) => `${name}: not a program, library, object, wheel or device image; name what it runs or packs`);
  const errors = new Set([...named.errors, ...unreadable, ...foreign, ...missing]);
  const overall = (verdicts: readonly { runs: boolean | null }[]): boolean | null =>
    verdicts.some(({ runs }) => runs === false) ? false : errors.size === 0 || null;

  const gpus: GpuVerdict[] = [];
  for (const gpu of new Map(found.map((each) => [each.arch, each])).values()) {
    const unused = unusedContainers(loaded, names, gpu);
    const files = await Promise.all(
      loaded.flatMap((file) => {
        const containers = file.listing.containers.filter((container) => !unused.has(container));
        return containers.length > 0 ? judgeFile(file, containers, gpu, errors) : [];
      }),
    );
    gpus.push({ gpu: gpu.arch, runs: overall(files), jit: files.some(({ jit }) => jit), files });
  }
  return { runs: overall(gpus), gpus, errors: [...errors] };
}
