/** What one file holds, as plain data that is remembered for as long as the file stays the same. */

import { setImmediate as nextTurn } from "node:timers/promises";
import type { Image, ImageFormat, Kernel } from "../../client/results.js";
import { isCoff } from "../images/coff.js";
import type { Container, Entry } from "../images/container.js";
import { formatOf } from "../images/device-image.js";
import { type DynamicNeeds, readDynamicNeeds } from "../images/dynamic.js";
import { isEmptyCubin, readKernels } from "../images/kernels.js";
import { type Derived, FileMemo } from "../system/file-memo.js";
import { pooled } from "../system/pool.js";
import { type Candidate, matchArch } from "../targets/selection.js";
import { type Place, visitFile, withEntry } from "./visit.js";

/** The format is null where it would take decompressing to tell. */
export type ListedImage = Omit<Image, "file" | "format"> & Candidate;

export interface ListedContainer {
  readonly images: readonly ListedImage[];
  readonly isRelocatable: boolean;
  readonly isSuperseded: boolean;
  /** From one image, as all were built from the same source. */
  readonly sample?: { readonly kernels: readonly string[] | null; readonly isEmpty: boolean };
}

export interface Listing {
  readonly containers: readonly ListedContainer[];
  /** Each goes after the file's name, which a listing does not know. */
  readonly errors: readonly string[];
  readonly needs: DynamicNeeds | undefined;
  /** As a script or a tarball is, of which an empty listing proves nothing. */
  readonly isForeign: boolean;
}

/** How much is read: the containers' labels, each image's first bytes too, one whole image of each container, or all. */
type Depth = "labels" | "formats" | "samples" | "kernels";

const FILES_PER_SLICE = 512;
/** From the cheapest to read to the dearest. */
const SAMPLE_FORMATS: readonly ImageFormat[] = ["cubin", "elf", "bitcode", "spirv", "ptx"];

export function describeEntry(
  entry: Entry,
  container: Container,
  place: Place,
  format: ImageFormat | null,
): ListedImage {
  const { size, isCompressed, stored } = entry.contents;
  return {
    member: place.piece.member ?? null,
    section: container.section ?? null,
    container: container.format,
    containerIndex: place.index,
    offloadKind: entry.offloadKind,
    triple: entry.triple,
    arch: entry.arch,
    format,
    size,
    compressed: isCompressed,
    offset: place.isInFile && !isCompressed && typeof stored.origin === "number" ? stored.offset : null,
    ptxVersion: entry.ptxVersion,
  };
}

export function publicImage(file: string, image: ListedImage): Image {
  const { member, section, container, containerIndex, offloadKind, triple, arch, size, compressed, offset } = image;
  const format = image.format ?? "unknown";
  const plain = {
    file,
    member,
    section,
    container,
    containerIndex,
    offloadKind,
    triple,
    arch,
    format,
    size,
    compressed,
    offset,
  };
  return image.kernels === undefined ? plain : { ...plain, kernels: image.kernels };
}

export function labelledFormat(entry: Entry): ImageFormat | null {
  return entry.format ?? (entry.contents.isCompressed ? null : formatOf(entry));
}

/** A container that is a file of its own has no section to tell, and is judged by what it holds. */
export function isRelocatable({ isRelocatable, format, entries }: Container): boolean {
  return isRelocatable ?? (format === "offload-binary" || entries.some((entry) => labelledFormat(entry) === "bitcode"));
}

function kernelsOf(entry: Entry, place: Place): Kernel[] | null {
  const format = formatOf(entry);
  return SAMPLE_FORMATS.includes(format) ? withEntry(entry, place, (range) => readKernels(format, range)) : null;
}

function sampleOf({ entries }: Container, place: Place): ListedContainer["sample"] {
  const formats = entries.map(labelledFormat);
  const cheapest = SAMPLE_FORMATS.find((format) => formats.includes(format));
  const entry = entries[cheapest ? formats.indexOf(cheapest) : 0];
  const kernels = (entry && kernelsOf(entry, place)?.map(({ name }) => name)) ?? null;
  const isEmpty =
    entry !== undefined && cheapest === "cubin" && kernels?.length === 0 && withEntry(entry, place, isEmptyCubin);
  return { kernels, isEmpty };
}

async function listFile(path: string, depth: Depth, arch: string | undefined): Promise<Derived<Listing>> {
  const containers: ListedContainer[] = [];
  let needs: DynamicNeeds | undefined;
  let hasNoKnownHeader = false;
  let weight = 0;
  const describe = (entry: Entry, container: Container, place: Place): ListedImage => {
    const needsFormat = depth === "formats" || depth === "kernels";
    const image = describeEntry(entry, container, place, needsFormat ? formatOf(entry) : labelledFormat(entry));
    weight += 300;
    return depth === "kernels" ? { ...image, kernels: kernelsOf(entry, place) } : image;
  };

  const { fingerprints, errors } = await visitFile(path, "", {
    piece({ member, format, range }) {
      if (member === undefined && format === "elf") needs = readDynamicNeeds(range);
      if (member === undefined && format === "unknown") hasNoKnownHeader = !isCoff(range);
    },
    container(container, place) {
      const entries = arch === undefined ? container.entries : matchArch(container.entries, arch);
      const sample = depth === "samples" ? sampleOf(container, place) : undefined;
      weight += sample?.kernels?.reduce((size, name) => size + 32 + name.length, 0) ?? 0;
      containers.push({
        images: entries.map((entry) => describe(entry, container, place)),
        isRelocatable: isRelocatable(container),
        isSuperseded: container.isSuperseded ?? false,
        sample,
      });
    },
  });
  // The cause of an error may pass, as a lack of descriptors does, while the file stays the same.
  const proof = errors.length > 0 ? [{ path, state: "", isTrusted: false }] : fingerprints;
  const isForeign = hasNoKnownHeader && containers.length + errors.length === 0;
  return { value: { containers, errors, needs, isForeign }, fingerprints: proof, weight };
}

export async function listFiles(paths: readonly string[], depth: Depth, arch?: string): Promise<Derived<Listing>[]> {
  const listings: Derived<Listing>[] = [];
  for (const path of paths) listings.push(await listFile(path, depth, arch));
  return listings;
}

const listInPool = pooled(import.meta.url, listFiles);
const memoOf = (depth: Depth): FileMemo<Listing> => new FileMemo((paths) => listInPool(paths, depth));
const memos = { labels: memoOf("labels"), formats: memoOf("formats"), samples: memoOf("samples") } as const;

/** Links share the pool, so they get a turn between the slices of a large folder. */
async function inSlices(
  paths: readonly string[],
  signal: AbortSignal | undefined,
  list: (slice: string[]) => Promise<Derived<Listing>[]>,
): Promise<Listing[]> {
  const listings: Listing[] = [];
  for (let start = 0; start < paths.length; start += FILES_PER_SLICE) {
    if (start > 0) await nextTurn(undefined, { signal });
    listings.push(...(await list(paths.slice(start, start + FILES_PER_SLICE))).map(({ value }) => value));
  }
  return listings;
}

/** The paths are absolute. */
export function listingsOf(
  paths: readonly string[],
  depth: keyof typeof memos,
  signal?: AbortSignal,
): Promise<Listing[]> {
  return inSlices(paths, signal, (slice) => memos[depth].getAll(slice));
}

/** Not remembered, as a large library's kernels would push out all else. */
export function listingsWithKernels(
  paths: readonly string[],
  arch: string | undefined,
  signal?: AbortSignal,
): Promise<Listing[]> {
  return inSlices(paths, signal, (slice) => listInPool(slice, "kernels", arch));
}
