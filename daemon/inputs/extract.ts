import { OFFLOAD_SECTION } from "../images/offload-binary.js";
import { rangeOf, readRange, within } from "../images/range.js";
import { withOpenFile } from "../images/walk.js";
import { addon } from "../system/addon.js";
import { digestOf } from "../system/bytes.js";
import { blaming, InputChanged } from "../system/errors.js";
import { writePieces } from "../system/files.js";
import { pooled } from "../system/pool.js";
import type { ImageContents, ImageLocation } from "./scan.js";

export type ImageReference = Pick<ImageContents, "digest" | "location">;

function readLocation(location: ImageLocation): Uint8Array | undefined {
  try {
    return withOpenFile(location.path, (file) => {
      if (!location.embedded) return readRange(within(file, location));
      const { hostOffset, hostSize, index } = location.embedded;
      const binaries = addon.readBitcode(within(file, { offset: hostOffset, size: hostSize }), OFFLOAD_SECTION)
        .embedded[index];
      return binaries && new Uint8Array(readRange(within(rangeOf(binaries), location)));
    });
  } catch {
    // Scanning the file again will say what is wrong with it.
    return undefined;
  }
}

/** It then takes the event loop less time than a trip to the pool. */
export function isQuickToRead({ size, embedded }: ImageLocation): boolean {
  return (embedded?.hostSize ?? size) < 256 << 10;
}

/** Checked against the digest, so that new bytes are never filed under an old key. */
export function readImage({ digest, location }: ImageReference): Uint8Array {
  const bytes = readLocation(location);
  if (!bytes || digestOf(bytes) !== digest) throw new InputChanged(location.path);
  return bytes;
}

function extractImages(images: readonly (ImageReference & { destination: string })[]): void {
  for (const image of images) {
    const bytes = readImage(image);
    blaming(`cannot write ${image.destination}`, () => writePieces(image.destination, [bytes]));
  }
}

export const readImageInPool = pooled(import.meta.url, readImage);
export const extractImagesInPool = pooled(import.meta.url, extractImages);
