import { dirname } from "node:path";
import { cacheKey } from "../cache/cache.js";
import { Workbench } from "../device/workbench.js";
import type { Workshop } from "../device/workshop.js";
import { writeBundle } from "../images/bundle.js";
import { compressBundleInPool } from "../images/compressed-bundle.js";
import { ImageKind, writeOffloadBinary } from "../images/offload-binary.js";
import { Chunks } from "../system/bytes.js";
import type { Target } from "../targets/target.js";
import { identifyTool } from "../toolchain/tool-identity.js";
import { findTool } from "../toolchain/toolchain.js";
import type { WrappedKind } from "./registration-source.js";

export interface FinishedImage {
  readonly target: Target;
  readonly bytes: Uint8Array;
  /** Equal only for images that are interchangeable. */
  readonly identity: string;
  /** The nvlink that made it, whose CUDA should bundle it too. */
  readonly nvlink?: string | undefined;
}

/** The images of one offload kind, in the container that its runtime loads. */
export interface Bundle {
  readonly kind: WrappedKind;
  readonly pieces: readonly Uint8Array[];
  /** For OpenMP, where each image starts and ends. */
  readonly imageBounds: readonly number[];
}

export interface BundleOptions {
  readonly embedsBitcode: boolean;
  readonly cudaPath: string | undefined;
  /** Nothing for no compression. */
  readonly compressionLevel: number | undefined;
}

const HIP_ALIGNMENT = 4096;
const OPENMP_KIND_CODE = 1;

function identitiesOf(images: readonly FinishedImage[]): unknown {
  return images.map(({ target, identity }) => [target.triple, target.arch, identity]);
}

function bundleOpenMp(images: readonly FinishedImage[], options: BundleOptions, { toolchain }: Workshop): Bundle {
  const section = new Chunks();
  const imageBounds = images.flatMap(({ target, bytes }) => {
    const { pieces, imageOffset } = writeOffloadBinary({
      version: toolchain.offloadBinaryVersion,
      imageKind: options.embedsBitcode ? ImageKind.bitcode : ImageKind.object,
      offloadKindCode: OPENMP_KIND_CODE,
      strings: [
        ["triple", target.triple],
        ["arch", target.arch],
      ],
      image: bytes,
    });
    const start = section.append(pieces) + imageOffset;
    return [start, start + bytes.length];
  });
  return { kind: "openmp", pieces: section.pieces, imageBounds };
}

async function bundleHip(
  images: readonly FinishedImage[],
  { compressionLevel }: BundleOptions,
  shop: Workshop,
): Promise<readonly Uint8Array[]> {
  const { toolchain, cache, signal } = shop;
  const entries = images.map(({ target, bytes }) => ({ id: `hip-${target.triple}--${target.arch}`, contents: bytes }));
  const pieces = writeBundle([{ id: toolchain.bundleHostId, contents: new Uint8Array() }, ...entries], HIP_ALIGNMENT);
  if (compressionLevel === undefined) return pieces;
  const key = cacheKey("compressed bundle", toolchain.major, compressionLevel, identitiesOf(images));
  const compress = async (): Promise<{ bytes: Uint8Array }> => ({
    bytes: await compressBundleInPool(pieces, toolchain.compressedBundleVersion, compressionLevel),
  });
  return [(await cache.obtain(key, signal, compress)).value.bytes];
}

/** The format is undocumented and changes with each GPU generation, so NVIDIA's own tool writes it. */
async function bundleCuda(
  images: readonly FinishedImage[],
  { cudaPath }: BundleOptions,
  shop: Workshop,
): Promise<readonly Uint8Array[]> {
  const nvlink = images.find((image) => image.nvlink)?.nvlink;
  const fatbinary = findTool("fatbinary", nvlink ? dirname(nvlink) : cudaPath && `${cudaPath}/bin`, shop);
  const create = async (bench: Workbench): Promise<{ bytes: Uint8Array }> => {
    for (const { target, bytes } of images) bench.write(`${target.arch}.cubin`, [bytes]);
    // Relative names, since a comma in a path would end the option.
    const options = images.map(({ target: { arch } }) => `--image3=kind=elf,sm=${arch.slice(3)},file=${arch}.cubin`);
    await bench.run([fatbinary, "-64", "--create", "bundle.fatbin", ...options], bench.folder);
    return { bytes: bench.read("bundle.fatbin") };
  };
  const key = cacheKey("fatbin", await identifyTool(fatbinary, shop), identitiesOf(images));
  return [(await shop.cache.obtain(key, shop.signal, () => Workbench.use(shop, create))).value.bytes];
}

export async function bundleImages(
  kind: WrappedKind,
  images: readonly FinishedImage[],
  options: BundleOptions,
  shop: Workshop,
): Promise<Bundle> {
  if (kind === "openmp") return bundleOpenMp(images, options, shop);
  return { kind, pieces: await (kind === "hip" ? bundleHip : bundleCuda)(images, options, shop), imageBounds: [] };
}
