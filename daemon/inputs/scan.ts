/** Finds the device code in a linker's input files. */

import { parseBundleId } from "../images/bundle.js";
import { ElfType, SECTION_IS_LOADED, SectionType } from "../images/elf.js";
import { BUNDLE_MAGIC, identify } from "../images/identify.js";
import { splitJoinedModules } from "../images/joined-modules.js";
import { OFFLOAD_SECTION, type OffloadKind, readOffloadImages } from "../images/offload-binary.js";
import { rangeOf, readRange, readStart, within } from "../images/range.js";
import { readSymbols } from "../images/symbols.js";
import { type Piece, walkFile } from "../images/walk.js";
import { addon, type Range } from "../system/addon.js";
import { digestOf } from "../system/bytes.js";
import { unique } from "../system/collections.js";
import { Handoff } from "../system/errors.js";
import { type Derived, FileMemo } from "../system/file-memo.js";
import { statIfAny } from "../system/files.js";
import { fingerprintOf } from "../system/fingerprint.js";
import { pooled } from "../system/pool.js";
import type { Target } from "../targets/target.js";
import { readImage } from "./extract.js";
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
  /** Whether its entries have 56 bytes or 32. Nothing if it has none. */
  readonly hasWideEntries: boolean | undefined;
  /** Those that it defines, where its entries are narrow. */
  readonly managedVariables: readonly { readonly name: string; readonly isGlobal: boolean }[];
  /** For an object of HIP's older driver: the symbols by which it expects to find the bundle and its handle. */
  readonly bundleSymbols: readonly string[];
  /** An archive member with no host code, such as the OpenMP device runtime. */
  readonly isDeviceOnly: boolean;
}

export type ScannedFile = (
  | { readonly kind: "object" | "archive"; readonly objects: readonly HostObject[] }
  | { readonly kind: "script"; readonly script: LinkerScript }
  | { readonly kind: "shared" | "bundle" | "unknown" | "absent" }
) & {
  /** The processor and word size that it is for, where it says. */
  readonly machine?: string | undefined;
};

export const ENTRY_SECTIONS = {
  unified: "llvm_offload_entries",
  openmp: "omp_offloading_entries",
  cuda: "cuda_offloading_entries",
  hip: "hip_offloading_entries",
  olderHip: ".hipFatBinSegment",
} as const;

const ENTRY_SECTION_NAMES: readonly string[] = Object.values(ENTRY_SECTIONS);
const MAX_SCRIPT_SIZE = 16 << 20;
const MANAGED_SUFFIX = ".managed";
const FIRST_WITH_WIDE_ENTRIES = 20;
const SCRIPT_MACHINES: ReadonlyMap<string, string> = new Map(
  Object.entries({
    "elf32-i386": "3/32",
    "elf32-x86-64": "62/32",
    "elf64-x86-64": "62/64",
    "elf64-littleaarch64": "183/64",
    "elf64-powerpcle": "21/64",
  }),
);

function majorOf(producer: string): number {
  return Number(/^LLVM(\d+)/.exec(producer)?.[1] ?? 0);
}

/** `size` in the result is less than the range's where more bitcode follows. */
export function describeImage(range: Range, location: Omit<ImageLocation, "offset" | "size">): ImageContents {
  const format = identify(range);
  const bitcode = format === "bitcode" ? addon.readBitcode(range, "") : undefined;
  const size = bitcode?.size ?? range.size;
  return {
    format: bitcode ? "bitcode" : format === "elf" ? "object" : "other",
    producer: majorOf(bitcode?.producer ?? ""),
    digest: digestOf(readRange({ ...range, size })),
    location: { ...location, offset: range.offset, size },
  };
}

function imagesInBinaries(range: Range, location: Omit<ImageLocation, "offset" | "size">): DeviceImage[] {
  return readOffloadImages(range).map(({ range: image, ...labels }) => ({
    ...labels,
    ...describeImage(image, location),
  }));
}

function imagesInBundleSection(id: string, range: Range, path: string): DeviceImage[] {
  const { kind, triple, arch } = parseBundleId(id);
  const modules = kind.startsWith("hip") ? splitJoinedModules(range) : [];
  return modules.map((module) => ({ triple, arch, features: "", kind: "hip", ...describeImage(module, { path }) }));
}

interface Findings extends Pick<HostObject, "images" | "entrySections"> {
  readonly kind: "object" | "shared";
  readonly machine?: string;
  readonly hasWideEntries?: boolean | undefined;
  readonly isOlderHip?: boolean;
}

/** A wide entry has its version at offset 8, where a narrow one has a pointer that is yet to be relocated. */
function isWideEntry(entries: Range): boolean {
  return readStart(entries, 9)[8] === 1;
}

function scanElf({ range, fingerprint: { path } }: Piece): Findings {
  const elf = addon.readElf(range, {
    prefixes: [BUNDLE_MAGIC, ...ENTRY_SECTION_NAMES],
    types: [SectionType.offloading],
  });
  const machine = `${elf.machine}/${elf.is64Bit ? 64 : 32}`;
  if (elf.type !== ElfType.relocatable) return { kind: "shared", machine, images: [], entrySections: [] };
  const sections = elf.sections.filter(({ size }) => size > 0);
  // A loaded section holds the finished image of an earlier `-r` link.
  const binaries = sections.filter(
    ({ type, flags }) => type === SectionType.offloading && !(flags & SECTION_IS_LOADED),
  );
  const older = sections
    .filter(({ name }) => name.startsWith(BUNDLE_MAGIC))
    .flatMap((section) => imagesInBundleSection(section.name.slice(BUNDLE_MAGIC.length), within(range, section), path));
  const entrySections = sections.filter(({ name }) => ENTRY_SECTION_NAMES.includes(name));
  const table = entrySections.find(({ name }) => name !== ENTRY_SECTIONS.olderHip);
  return {
    kind: "object",
    machine,
    images: [...binaries.flatMap((section) => imagesInBinaries(within(range, section), { path })), ...older],
    entrySections: entrySections.map(({ name }) => name),
    hasWideEntries: table && isWideEntry(within(range, table)),
    isOlderHip: older.length > 0,
  };
}

function scanBitcode({ range, fingerprint: { path } }: Piece): Findings {
  const { embedded, sectionNames, producer } = addon.readBitcode(range, OFFLOAD_SECTION);
  const entrySections = sectionNames.filter((name) => ENTRY_SECTION_NAMES.includes(name));
  const hasTable = entrySections.some((name) => name !== ENTRY_SECTIONS.olderHip);
  return {
    kind: "object",
    images: embedded.flatMap((bytes, index) =>
      imagesInBinaries(rangeOf(bytes), { path, embedded: { hostOffset: range.offset, hostSize: range.size, index } }),
    ),
    entrySections,
    hasWideEntries: hasTable ? majorOf(producer) >= FIRST_WITH_WIDE_ENTRIES : undefined,
  };
}

function scanPiece(piece: Piece): Findings | undefined {
  if (piece.format === "elf") return scanElf(piece);
  if (piece.format === "bitcode") return scanBitcode(piece);
  if (piece.format !== "offload-binary") return undefined;
  return { kind: "object", images: imagesInBinaries(piece.range, { path: piece.fingerprint.path }), entrySections: [] };
}

/** The device code names them all. The host code's own name for a static one is local, and so out of reach. */
function managedVariablesOf({ range }: Piece, { images }: Findings): HostObject["managedVariables"] {
  const definedIn = (source: Range): string[] =>
    (readSymbols(source) ?? []).flatMap(({ name, isDefined }) => (isDefined ? name : []));
  const values = images
    .flatMap((image) => definedIn(rangeOf(readImage(image))))
    .filter((name) => name.endsWith(MANAGED_SUFFIX));
  const globals = new Set(values.length > 0 ? definedIn(range) : []);
  return unique(values).map((value) => {
    const name = value.slice(0, -MANAGED_SUFFIX.length);
    return { name, isGlobal: globals.has(name) && globals.has(value) };
  });
}

function describeObject(piece: Piece, ordinal: number, findings: Findings): HostObject {
  const { fingerprint, member, range } = piece;
  const { images, entrySections, hasWideEntries, isOlderHip } = findings;
  const hasNarrowHipEntries = !hasWideEntries && entrySections.includes(ENTRY_SECTIONS.hip);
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
    hasWideEntries,
    managedVariables: hasNarrowHipEntries ? managedVariablesOf(piece, findings) : [],
    bundleSymbols: isOlderHip ? (wanted ?? []).map(({ name }) => name) : [],
    isDeviceOnly: symbols?.every(({ isDefined }) => !isDefined) ?? false,
  };
}

function scanOther({ range, format, fingerprint }: Piece): ScannedFile {
  if (format === "bundle" || format === "compressed-bundle") return { kind: "bundle" };
  const bytes = readStart(range, MAX_SCRIPT_SIZE);
  if (bytes.length === 0 || bytes.includes(0)) return { kind: "unknown" };
  if (range.size > MAX_SCRIPT_SIZE)
    throw new Handoff(`${fingerprint.path} is a linker script of more than ${MAX_SCRIPT_SIZE >> 20} MiB`);
  const script = parseLinkerScript(bytes.toString());
  return { kind: "script", script, machine: SCRIPT_MACHINES.get(script.format ?? "") };
}

/** Its words are slices that keep its whole text alive. */
function weightOfScript(file: ScannedFile, size: number): number {
  return file.kind === "script" ? size + 40 * file.script.words.length : 0;
}

function scanFile(path: string): Derived<ScannedFile> {
  const status = statIfAny(path);
  if (!status?.isFile()) return { value: { kind: "absent" }, fingerprints: [fingerprintOf(path, status)], weight: 0 };
  const objects: HostObject[] = [];
  let value: ScannedFile = { kind: "archive", objects };
  let ordinal = 0;
  const fingerprints = walkFile(path, (piece) => {
    const findings = scanPiece(piece);
    if (findings?.images.length) objects.push(describeObject(piece, ordinal, findings));
    ordinal++;
    const machine = value.machine ?? findings?.machine;
    if (piece.member !== undefined) value = { kind: "archive", objects, machine };
    else if (!findings) value = scanOther(piece);
    else value = findings.kind === "shared" ? { kind: "shared", machine } : { kind: "object", objects, machine };
  });
  const imageCount = objects.reduce((count, { images }) => count + images.length, 0);
  return {
    value,
    fingerprints,
    weight: 600 * imageCount + 300 * fingerprints.length + weightOfScript(value, status.size),
  };
}

export function scanFiles(paths: string[]): Derived<ScannedFile>[] {
  return paths.map(scanFile);
}

export const scannedFiles = new FileMemo(pooled(import.meta.url, scanFiles));
