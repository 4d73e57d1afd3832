import { dirname } from "node:path";
import { cacheKey } from "../cache/cache.js";
import { Workbench } from "../device/workbench.js";
import type { Workshop } from "../device/workshop.js";
import { HIP_BUNDLE_ALIGNMENT, writeBundle } from "../images/bundle.js";
import { compressBundleInPool, DEFAULT_COMPRESSION_LEVEL } from "../images/compressed-bundle.js";
import { identify } from "../images/identify.js";
import { ImageKind, type OffloadKind, writeOffloadBinary } from "../images/offload-binary.js";
import { rangeOf } from "../images/range.js";
import { Chunks } from "../system/bytes.js";
import type { Target } from "../targets/target.js";
import { identifyTool } from "../toolchain/tool-identity.js";
import { findTool } from "../toolchain/toolchain.js";
import type { WrappedKind } from "./registration-source.js";

export interface FinishedImage {
  readonly target: Target;
  /** It goes into the bundle of each. */
  readonly kinds: readonly OffloadKind[];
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
  readonly cudaPath: string | undefined;
  readonly isCompressed: boolean;
  readonly compressionLevel: number | undefined;
}

const OPENMP_KIND_CODE = 1;

function identitiesOf(images: readonly FinishedImage[]): unknown {
  return images.map(({ target, identity }) => [target.triple, target.arch, identity]);
}

function bundleOpenMp(images: readonly FinishedImage[], { toolchain }: Workshop): Bundle {
  const section = new Chunks();
  const imageBounds = images.flatMap(({ target, bytes }) => {
    const { pieces, imageOffset } = writeOffloadBinary({
      version: toolchain.offloadBinaryVersion,
      imageKind: identify(rangeOf(bytes)) === "bitcode" ? ImageKind.bitcode : ImageKind.object,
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

/** The stock bundler reads these variables too. An older HIP runtime needs the older format. */
function compressionOf(
  options: BundleOptions,
  { env, toolchain }: Workshop,
): [version: 2 | 3, level: number] | undefined {
  const variable = (name: string): number | undefined =>
    env.OFFLOAD_BUNDLER_IGNORE_ENV_VAR !== "1" && /^-?\d+$/.test(env[name] ?? "") ? Number(env[name]) : undefined;
  if (!options.isCompressed && variable("OFFLOAD_BUNDLER_COMPRESS") !== 1) return undefined;
  const version = variable("COMPRESSED_BUNDLE_FORMAT_VERSION");
  return [
    version === 2 || version === 3 ? version : toolchain.compressedBundleVersion,
    options.compressionLevel ?? variable("OFFLOAD_BUNDLER_COMPRESSION_LEVEL") ?? DEFAULT_COMPRESSION_LEVEL,
  ];
}

async function bundleHip(
  images: readonly FinishedImage[],
  options: BundleOptions,
  shop: Workshop,
): Promise<readonly Uint8Array[]> {
  const { toolchain, cache, signal } = shop;
  const entries = images.map(({ target, bytes }) => ({ id: `hip-${target.triple}--${target.arch}`, contents: bytes }));
  const pieces = writeBundle(
    [{ id: toolchain.bundleHostId, contents: new Uint8Array() }, ...entries],
    HIP_BUNDLE_ALIGNMENT,
  );
  const compression = compressionOf(options, shop);
  if (!compression) return pieces;
  const key = cacheKey("compressed bundle", toolchain.major, compression, identitiesOf(images));
  const compress = async (): Promise<{ bytes: Uint8Array }> => ({
    bytes: await compressBundleInPool(pieces, ...compression),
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
  if (kind === "openmp") return bundleOpenMp(images, shop);
  return { kind, pieces: await (kind === "hip" ? bundleHip : bundleCuda)(images, options, shop), imageBounds: [] };
}
