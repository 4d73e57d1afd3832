/** Which of a container's images a GPU can run, which is best, and which its runtime takes. */

import type { ImageFormat, OffloadKind } from "../../client/results.js";
import { compareText } from "../system/text.js";
import { genericTargetOf } from "./amd-processors.js";
import type { Gpu } from "./gpu.js";
import { AMD_TRIPLE, familyOf, parseTargetId, serves, type Target } from "./target.js";

export interface Candidate extends Target {
  readonly offloadKind: OffloadKind | null;
  /** Null where it would take decompressing to tell. */
  readonly format: ImageFormat | null;
  /** Only of PTX that the driver compiles. In an OffloadBinary, PTX becomes a cubin when it is linked. */
  readonly ptxVersion?: number | undefined;
}

export interface Choice<T> {
  /** It never depends on the candidates' order. */
  readonly best: T;
  /** Whether it is compiled as it is loaded. */
  readonly isJit: boolean;
  /** What the runtime takes instead, since it stands earlier. */
  readonly taken?: { readonly image: T; readonly runs: boolean };
}

/** From worst to best. Within a tier, the more specific image is the better. */
const Tier = { jit: 0, anyProcessor: 1, generic: 2, ownProcessor: 3 } as const;

interface Fit {
  readonly tier: number;
  readonly specificity: number;
}

/** Tegra parts share no cubins with others, and neither does sm_88. */
const LONE_SM_NUMBERS = [53, 62, 72, 87, 88, 101];

/** The first branch of NVIDIA's driver that compiles each version of PTX. */
// biome-ignore format: a row for each major version
const DRIVER_BY_PTX_VERSION: Readonly<Record<number, number>> = {
  70: 450, 71: 455, 72: 460, 73: 465, 74: 470, 75: 495, 76: 510, 77: 515, 78: 520,
  80: 525, 81: 530, 82: 535, 83: 545, 84: 550, 85: 555, 86: 565, 87: 570, 88: 575,
  90: 580,
};
const NEWEST_PTX = { version: 90, driver: 580 } as const;

/** For a version newer than the table, all that is known is that the table's newest driver is too old. */
function oldestDriverFor(ptxVersion: number): number {
  return DRIVER_BY_PTX_VERSION[ptxVersion] ?? (ptxVersion > NEWEST_PTX.version ? NEWEST_PTX.driver + 1 : 0);
}

/** Nothing for a version that every driver still in use compiles. */
export function describeDriverFor(ptxVersion: number): string | undefined {
  if (ptxVersion > NEWEST_PTX.version) return `a driver newer than ${NEWEST_PTX.driver}`;
  return ptxVersion in DRIVER_BY_PTX_VERSION ? `driver ${oldestDriverFor(ptxVersion)} or later` : undefined;
}

function parseSm(arch: string): { number: number; major: number; suffix: string } {
  const [, digits, suffix = ""] = /^sm_(\d+)([af]?)$/.exec(arch) ?? [];
  return { number: Number(digits), major: Math.floor(Number(digits) / 10), suffix };
}

function isSameMajorAndNoNewer(arch: string, gpu: Gpu): boolean {
  const [ours, theirs] = [parseSm(arch), parseSm(gpu.arch)];
  return ours.major === theirs.major && ours.number <= theirs.number;
}

function nvidiaFit({ arch, ptxVersion = 0 }: Candidate, gpu: Gpu, isJit: boolean): Fit | undefined {
  const [ours, theirs] = [parseSm(arch), parseSm(gpu.arch)];
  if (gpu.driver !== undefined && gpu.driver < oldestDriverFor(ptxVersion)) return undefined;
  const isLone = !isJit && (LONE_SM_NUMBERS.includes(ours.number) || LONE_SM_NUMBERS.includes(theirs.number));
  let fits = isSameMajorAndNoNewer(arch, gpu);
  if (ours.suffix === "a" || isLone) fits = ours.number === theirs.number;
  else if (ours.suffix === "" && isJit) fits = ours.number <= theirs.number;
  const specificity = 3 * ours.number + ["", "f", "a"].indexOf(ours.suffix);
  return fits ? { tier: isJit ? Tier.jit : Tier.ownProcessor, specificity } : undefined;
}

function amdFit({ arch }: Candidate, gpu: Gpu): Fit | undefined {
  const { processor, features } = parseTargetId(arch);
  const own = parseTargetId(gpu.arch).processor;
  if (processor !== own && processor !== genericTargetOf(own)) return undefined;
  if (!serves({ triple: gpu.triple, arch: arch.replace(processor, own) }, gpu)) return undefined;
  return { tier: processor === own ? Tier.ownProcessor : Tier.generic, specificity: features.size };
}

/** Relocatable code is judged by what its link will make of it. */
function fitOf(image: Candidate, gpu: Gpu, isRelocatable: boolean): Fit | undefined {
  const { triple, arch, format, offloadKind } = image;
  const isAmd = gpu.triple === AMD_TRIPLE;
  if (arch === "amdgcnspirv" || triple.startsWith("spirv64-amd-"))
    return isAmd ? { tier: Tier.jit, specificity: 0 } : undefined;
  if (familyOf(triple) !== familyOf(gpu.triple) && !(isAmd && triple.startsWith("amdgpu"))) return undefined;
  if (offloadKind === "openmp" && format === "bitcode" && !isRelocatable)
    return { tier: Tier.jit, specificity: Number(parseTargetId(arch).processor === parseTargetId(gpu.arch).processor) };
  if (arch === "") return format === "bitcode" ? { tier: Tier.anyProcessor, specificity: 0 } : undefined;
  if (isAmd) return amdFit(image, gpu);
  if (format === "unknown" || (format === "ltoir" && !isRelocatable)) return undefined;
  return nvidiaFit(image, gpu, format === "ltoir" || image.ptxVersion !== undefined);
}

/** CUDA's driver ranks its images. HIP takes the first of the best tier, and OpenMP the first of all. */
function takenByRuntime<T extends Candidate>(images: readonly T[], best: T, gpu: Gpu): T | undefined {
  const tierOf = (image: T): number | undefined => fitOf(image, gpu, false)?.tier;
  if (best.offloadKind === "hip") return images.find((image) => tierOf(image) === tierOf(best));
  if (best.offloadKind !== "openmp") return undefined;
  // It reads no more of a cubin than its number.
  return images.find((image) =>
    image.format === "cubin" ? isSameMajorAndNoNewer(image.arch, gpu) : tierOf(image) !== undefined,
  );
}

export function choose<T extends Candidate>(
  images: readonly T[],
  gpu: Gpu,
  isRelocatable: boolean,
): Choice<T> | undefined {
  const [first] = images
    .flatMap((image) => {
      const fit = fitOf(image, gpu, isRelocatable);
      return fit ? { image, ...fit } : [];
    })
    .sort(
      (a, b) =>
        b.tier - a.tier ||
        b.specificity - a.specificity ||
        compareText(`${a.image.arch} ${b.image.format}`, `${b.image.arch} ${a.image.format}`),
    );
  if (!first) return undefined;
  const choice = { best: first.image, isJit: first.tier === Tier.jit };
  const image = isRelocatable ? undefined : takenByRuntime(images, first.image, gpu);
  if (!image || image === first.image) return choice;
  return { ...choice, taken: { image, runs: fitOf(image, gpu, false) !== undefined } };
}

/** The images that say `arch` or, if there are none, those that say it and more features besides. */
export function matchArch<T extends Target>(images: readonly T[], arch: string): T[] {
  const exact = images.filter((image) => image.arch === arch || image.triple === arch);
  return exact.length > 0 || arch === ""
    ? exact
    : images.filter((image) => serves({ triple: image.triple, arch }, image));
}
