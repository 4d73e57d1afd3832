/** Finds the device code in a linker's input files. */

import { parseBundleId } from "../images/bundle.js";
import { ElfType, SECTION_IS_LOADED, SectionType } from "../images/elf.js";
import { BUNDLE_MAGIC, identify } from "../images/identify.js";
import { ENTRY_IS_METADATA, OFFLOAD_SECTION, type OffloadKind, offloadKindOf } from "../images/offload-binary.js";
import { rangeOf, readRange, within } from "../images/range.js";
import { readSymbols } from "../images/symbols.js";
import { type Piece, walkFile } from "../images/walk.js";
import { addon, type Range } from "../system/addon.js";
import { digestOf } from "../system/bytes.js";
import { type Derived, FileMemo } from "../system/file-memo.js";
import { pooled } from "../system/pool.js";
import { canonicalArch, type Target } from "../targets/target.js";
import { type LinkerScript, parseLinkerScript } from "./linker-script.js";

/** Where an image's bytes are. Inside host bitcode they have no file offset, and are decoded again. */
export interface ImageLocation {
  readonly path: string;
  readonly offset: number;
  readonly size: number;
  readonly embedded?: { readonly hostOffset: number; readonly hostSize: number; readonly index: number };
}

export interface ImageContents {
  readonly format: "bitcode" | "object" | "other";
  /** The major version of the LLVM that wrote the bitcode, or 0. */
  readonly producer: number;
  readonly digest: string;
  readonly location: ImageLocation;
}

export interface DeviceImage extends Target, ImageContents {
  readonly kind: OffloadKind | null;
  /** As the OffloadBinary has it, which hints at the LLVM version. */
  readonly kindCode?: number;
  /** Target features that the compiler recorded, such as `+ptx85`. */
  readonly features: string;
}

/** A host object that holds device code. */
export interface HostObject {
  /** The same however the file was named. */
  readonly identity: string;
  readonly member: string | undefined;
  /** Its place among all the members of its archive. */
  readonly ordinal: number;
  readonly images: readonly DeviceImage[];
  /** The sections through which it registers kernels and variables with a runtime. */
  readonly entrySections: readonly string[];
  /** For an object of HIP's older driver: the symbols by which it expects to find the bundle and its handle. */
  readonly bundleSymbols: readonly string[] | undefined;
  /** An archive member with no host code, such as the OpenMP device runtime. */
  readonly isDeviceOnly: boolean;
}

export type ScannedFile =
  | { readonly kind: "object" | "archive"; readonly objects: readonly HostObject[] }
  | { readonly kind: "script"; readonly script: LinkerScript }
  | { readonly kind: "shared" | "unknown" };

export const ENTRY_SECTIONS = {
  unified: "llvm_offload_entries",
  openmp: "omp_offloading_entries",
  cuda: "cuda_offloading_entries",
  hip: "hip_offloading_entries",
  olderHip: ".hipFatBinSegment",
} as const;

const ENTRY_SECTION_NAMES: readonly string[] = Object.values(ENTRY_SECTIONS);
const MAX_SCRIPT_SIZE = 16 << 20;

/** `size` in the result is less than the range's where more bitcode follows. */
export function describeImage(range: Range, location: Omit<ImageLocation, "offset" | "size">): ImageContents {
  const format = identify(range);
  const bitcode = format === "bitcode" ? addon.readBitcode(range, "") : undefined;
  const size = bitcode?.size ?? range.size;
  return {
    format: bitcode ? "bitcode" : format === "elf" ? "object" : "other",
    producer: Number(/^LLVM(\d+)/.exec(bitcode?.producer ?? "")?.[1] ?? 0),
    digest: digestOf(readRange({ ...range, size })),
    location: { ...location, offset: range.offset, size },
  };
}

function imagesInBinaries(range: Range, location: Omit<ImageLocation, "offset" | "size">): DeviceImage[] {
  const entries = addon
    .readOffloadBinaries(range)
    .filter(({ version, flags }) => version === 1 || !(flags & ENTRY_IS_METADATA));
  return entries.map((entry) => {
    const strings = new Map(entry.strings);
    return {
      triple: strings.get("triple") ?? "",
      arch: canonicalArch(strings.get("arch") ?? ""),
      features: strings.get("feature") ?? "",
      kind: offloadKindOf(entry.offloadKind),
      kindCode: entry.offloadKind,
      ...describeImage(within(range, entry), location),
    };
  });
}

/** `ld -r` joins the older driver's sections end to end, with nothing to mark where each module begins. */
function imagesInBundleSection(id: string, range: Range, path: string): DeviceImage[] {
  const { kind, triple, arch } = parseBundleId(id);
  const images: DeviceImage[] = [];
  for (let rest = range; kind.startsWith("hip") && rest.size > 0; ) {
    const contents = describeImage(rest, { path });
    images.push({ triple, arch, features: "", kind: "hip", ...contents });
    rest = { ...rest, offset: rest.offset + contents.location.size, size: rest.size - contents.location.size };
    if (identify(rest) !== "bitcode") break;
  }
  return images;
}

type Findings = Pick<HostObject, "images" | "entrySections"> & { isOlderHip?: boolean };

function scanElf({ range, fingerprint: { path } }: Piece): Findings | "shared" {
  const elf = addon.readElf(range, {
    prefixes: [BUNDLE_MAGIC, ...ENTRY_SECTION_NAMES],
    types: [SectionType.offloading],
  });
  if (elf.type !== ElfType.relocatable) return "shared";
  const sections = elf.sections.filter(({ size }) => size > 0);
  // A loaded section holds the finished image of an earlier `-r` link.
  const binaries = sections.filter(
    ({ type, flags }) => type === SectionType.offloading && !(flags & SECTION_IS_LOADED),
  );
  const older = sections
    .filter(({ name }) => name.startsWith(BUNDLE_MAGIC))
    .flatMap((section) => imagesInBundleSection(section.name.slice(BUNDLE_MAGIC.length), within(range, section), path));
  return {
    images: [...binaries.flatMap((section) => imagesInBinaries(within(range, section), { path })), ...older],
    entrySections: sections.map(({ name }) => name).filter((name) => ENTRY_SECTION_NAMES.includes(name)),
    isOlderHip: older.length > 0,
  };
}

function scanBitcode({ range, fingerprint: { path } }: Piece): Findings {
  const { embedded, sectionNames } = addon.readBitcode(range, OFFLOAD_SECTION);
  return {
    images: embedded.flatMap((bytes, index) =>
      imagesInBinaries(rangeOf(bytes), { path, embedded: { hostOffset: range.offset, hostSize: range.size, index } }),
    ),
    entrySections: sectionNames.filter((name) => ENTRY_SECTION_NAMES.includes(name)),
  };
}

function scanPiece(piece: Piece): Findings | "shared" | "unknown" {
  if (piece.format === "elf") return scanElf(piece);
  if (piece.format === "bitcode") return scanBitcode(piece);
  if (piece.format !== "offload-binary") return "unknown";
  return { images: imagesInBinaries(piece.range, { path: piece.fingerprint.path }), entrySections: [] };
}

function describeObject(piece: Piece, ordinal: number, { images, entrySections, isOlderHip }: Findings): HostObject {
  const { fingerprint, member, range } = piece;
  const symbols = isOlderHip || member !== undefined ? readSymbols(range) : undefined;
  const wanted = symbols?.filter(
    ({ name, isDefined, isWeak }) => (!isDefined || isWeak) && /^__hip_(fatbin|gpubin_handle)/.test(name),
  );
  return {
    identity: `${fingerprint.state}@${range.offset}`,
    member,
    ordinal,
    images,
    entrySections,
    bundleSymbols: isOlderHip ? (wanted ?? []).map(({ name }) => name) : undefined,
    isDeviceOnly: symbols?.every(({ isDefined }) => !isDefined) ?? false,
  };
}

function scanText(range: Range): ScannedFile {
  const bytes = range.size <= MAX_SCRIPT_SIZE ? readRange(range) : undefined;
  return bytes?.length && !bytes.includes(0)
    ? { kind: "script", script: parseLinkerScript(bytes.toString()) }
    : { kind: "unknown" };
}

function scanFile(path: string): Derived<ScannedFile> {
  const objects: HostObject[] = [];
  let value: ScannedFile = { kind: "archive", objects };
  let ordinal = 0;
  const fingerprints = walkFile(path, (piece) => {
    const findings = scanPiece(piece);
    if (typeof findings === "object" && findings.images.length > 0)
      objects.push(describeObject(piece, ordinal, findings));
    ordinal++;
    if (piece.member !== undefined) return;
    if (findings === "unknown") value = scanText(piece.range);
    else value = findings === "shared" ? { kind: "shared" } : { kind: "object", objects };
  });
  const imageCount = objects.reduce((count, { images }) => count + images.length, 0);
  return { value, fingerprints, weight: 600 * imageCount + 300 * fingerprints.length };
}

export function scanFiles(paths: string[]): Derived<ScannedFile>[] {
  return paths.map(scanFile);
}

export const scannedFiles = new FileMemo(pooled(import.meta.url, scanFiles));
