/** Finds the containers of device code in one file or archive member. */

import { addon, type Range } from "../system/addon.js";
import { formatError } from "../system/errors.js";
import { keyOf } from "../targets/target.js";
import type { Budget } from "./budget.js";
import { bundleEntry, readBundles, readTextBundle, startsTextBundle, TEXT_BUNDLE_REACH } from "./bundle-reader.js";
import { readCoffSections } from "./coff.js";
import type { Container, Entry } from "./container.js";
import { inside, Plain } from "./contents.js";
import { bareImage, formatOf, targetOfDeviceElf } from "./device-image.js";
import { isForGpu, SECTION_IS_LOADED, SectionType } from "./elf.js";
import { readFatbins } from "./fatbin.js";
import { BUNDLE_MAGIC, identify, identifyStart } from "./identify.js";
import { OFFLOAD_SECTION, readOffloadImages } from "./offload-binary.js";
import { rangeOf, readStart, within } from "./range.js";

interface Section {
  readonly name: string;
  readonly range: Range;
  readonly isLoaded?: boolean;
}

const MAX_DEPTH = 8;
const HIP_REGISTRATIONS = ".hipFatBinSegment";
/** A linked Windows file keeps eight letters of each name. */
const BUNDLE_SECTIONS = [".hip_fatbin", ".hip_fat"];
const LOADED_FATBIN_SECTIONS = [".nv_fatbin", ".nv_fatb"];
const RELOCATABLE_FATBIN_SECTIONS = ["__nv_relfatbin", "__nv_rel"];
const FATBIN_SECTIONS = [...LOADED_FATBIN_SECTIONS, ...RELOCATABLE_FATBIN_SECTIONS];
const SECTION_NAMES = [OFFLOAD_SECTION, ".llvm.of", ...BUNDLE_SECTIONS, ...FATBIN_SECTIONS];

function isDeviceSection(name: string): boolean {
  return SECTION_NAMES.includes(name) || name.startsWith(BUNDLE_MAGIC);
}

/** Nothing marks where `ld -r` joined two objects' binaries, except that a target comes again. */
function* readOffloadBinaries(range: Range, budget: Budget, depth: number): Generator<Container> {
  if (depth >= MAX_DEPTH) throw formatError(`offload binaries are nested more than ${MAX_DEPTH} deep`, range.offset);
  const images = readOffloadImages(range);
  budget.addEntries(images.length, range.offset);
  let entries = new Map<string, Entry>();
  for (const { kind, triple, arch, range: image } of images) {
    const inner = readBareContainers(image, budget, depth + 1);
    if (inner) {
      yield* inner;
      continue;
    }
    const contents = new Plain(image);
    const format = formatOf({ contents });
    const own = arch === "" && (format === "elf" || format === "cubin") ? targetOfDeviceElf(image) : undefined;
    const entry: Entry = { offloadKind: kind, triple, arch: own?.arch ?? arch, format, contents };
    const key = `${keyOf(entry)} ${format}`;
    const [first = entry] = entries.values();
    if (entries.has(key) || first.offloadKind !== kind) {
      yield { format: "offload-binary", entries: [...entries.values()] };
      entries = new Map();
    }
    entries.set(key, entry);
  }
  yield { format: "offload-binary", entries: [...entries.values()] };
}

function readBareContainers(range: Range, budget: Budget, depth: number): Iterable<Container> | undefined {
  const format = identify(range);
  if (format === "offload-binary") return readOffloadBinaries(range, budget, depth);
  if (format === "bundle" || format === "compressed-bundle") return readBundles(range, budget);
  return format === "fatbin" ? readFatbins(range, budget) : undefined;
}

function* readSections(sections: readonly Section[], budget: Budget): Generator<Container> {
  const bundled: Entry[] = [];
  const isDeviceLinked = sections.some(({ name }) => LOADED_FATBIN_SECTIONS.includes(name));
  for (const { name, range, isLoaded } of sections) {
    budget.addEntries(1, range.offset);
    budget.addBytes(range.size, range.offset);
    if (name.startsWith(BUNDLE_MAGIC)) {
      bundled.push(bundleEntry(name.slice(BUNDLE_MAGIC.length), new Plain(range)));
      continue;
    }
    const read = BUNDLE_SECTIONS.includes(name)
      ? readBundles
      : FATBIN_SECTIONS.includes(name)
        ? readFatbins
        : undefined;
    const isRelocatable = read ? RELOCATABLE_FATBIN_SECTIONS.includes(name) : !isLoaded;
    const isSuperseded = isDeviceLinked && RELOCATABLE_FATBIN_SECTIONS.includes(name);
    for (const container of read?.(range, budget) ?? readOffloadBinaries(range, budget, 0))
      yield { ...container, section: name, isRelocatable, isSuperseded };
  }
  if (bundled.length > 0) yield { format: "object-bundle", entries: bundled, isRelocatable: true };
}

function elfSections(range: Range): Section[] {
  const prefixes = [...SECTION_NAMES, BUNDLE_MAGIC, HIP_REGISTRATIONS];
  const { sections } = addon.readElf(range, { prefixes, types: [SectionType.offloading] });
  const registrations = sections.find(({ name }) => name === HIP_REGISTRATIONS);
  if (registrations && readStart(within(range, registrations), 4).toString() === "HIPK")
    throw formatError("its device code was moved to kpack archives, which offlink cannot read", registrations.offset);
  return sections
    .filter(({ name, type }) => isDeviceSection(name) || type === SectionType.offloading)
    .map((section) => ({
      name: section.name,
      range: within(range, section),
      isLoaded: (section.flags & SECTION_IS_LOADED) !== 0,
    }));
}

function* readHostBitcode(range: Range, budget: Budget): Generator<Container> {
  const { sectionNames } = addon.readBitcode(range, "");
  for (const name of SECTION_NAMES.filter((known) => sectionNames.includes(known))) {
    const sections = addon.readBitcode(range, name).embedded.map((bytes) => ({ name, range: rangeOf(bytes) }));
    yield* inside(`${name} data of the bitcode`, range.offset, () => [...readSections(sections, budget)]);
  }
}

export function findContainers(range: Range, budget: Budget): Iterable<Container> {
  const start = readStart(range, TEXT_BUNDLE_REACH);
  const format = identifyStart(start);
  if (format === "elf" && !isForGpu(start)) return readSections(elfSections(range), budget);
  const containers = readBareContainers(range, budget, 0);
  if (containers) return containers;
  const image = bareImage(range);
  if (image) return [{ format: "none", entries: [image] }];
  if (format === "bitcode") return readHostBitcode(range, budget);
  if (startsTextBundle(start)) return [readTextBundle(new Plain(range), budget)];
  return readSections(readCoffSections(range, isDeviceSection), budget);
}
