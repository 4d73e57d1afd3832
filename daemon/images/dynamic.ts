import { addon, type Range } from "../system/addon.js";
import { formatError } from "../system/errors.js";
import { SectionType } from "./elf.js";
import { cString, readRange, readStart, readU64, restOf, within } from "./range.js";

/** What a program or shared library asks of the dynamic loader. */
export interface DynamicNeeds {
  /** A library must have the same, or the loader passes it over. */
  readonly machine: number;
  readonly soname: string | undefined;
  readonly libraries: readonly string[];
  readonly rpath: string | undefined;
  readonly runpath: string | undefined;
}

const Tag = { end: 0, needed: 1, soname: 14, rpath: 15, runpath: 29 } as const;
const STRING_TAGS: readonly number[] = [Tag.needed, Tag.soname, Tag.rpath, Tag.runpath];
const ENTRY_SIZE = 16;
const MAX_STRINGS = 4096;
const STRING_SIZES = [256, 128 << 10];

/** Nothing for a static file, or one for a kind of host that has no GPU runtime. */
export function readDynamicNeeds(range: Range): DynamicNeeds | undefined {
  const elf = addon.readElf(range, { prefixes: [".dynstr"], types: [SectionType.dynamic] });
  const section = elf.sections.find(({ type }) => type === SectionType.dynamic);
  const strings = elf.sections.find(({ index }) => index === section?.link);
  if (!section || !strings || !elf.is64Bit || !elf.isLittleEndian) return undefined;

  // The table also holds every symbol's name, and may be megabytes long.
  const stringAt = (offset: number): string => {
    for (const size of offset < strings.size ? STRING_SIZES : []) {
      const bytes = readStart(restOf(within(range, strings), offset), size);
      if (bytes.includes(0)) return cString(bytes, 0, "utf8");
    }
    throw formatError("a name lies outside its string table", section.offset);
  };
  const table = readRange(within(range, section));
  const found: { tag: number; text: string }[] = [];
  for (let at = 0; at + ENTRY_SIZE <= table.length && readU64(table, at) !== Tag.end; at += ENTRY_SIZE) {
    const tag = readU64(table, at);
    if (STRING_TAGS.includes(tag)) found.push({ tag, text: stringAt(readU64(table, at + 8)) });
    if (found.length > MAX_STRINGS) throw formatError(`needs more than ${MAX_STRINGS} libraries`, section.offset + at);
  }
  const all = (wanted: number): string[] => found.filter(({ tag }) => tag === wanted).map(({ text }) => text);
  return {
    machine: elf.machine,
    soname: all(Tag.soname)[0],
    libraries: all(Tag.needed),
    rpath: all(Tag.rpath)[0],
    runpath: all(Tag.runpath)[0],
  };
}
