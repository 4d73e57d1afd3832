/**
 * An object bundle is a host object with a section for each entry. The stock bundler has llvm-objcopy
 * add and remove those, and this lays the file out as llvm-objcopy does, so that the bytes are the same.
 */

import { addon } from "../system/addon.js";
import { Chunks } from "../system/bytes.js";
import { required } from "../system/collections.js";
import { formatError } from "../system/errors.js";
import type { BundleEntry } from "./bundle.js";
import { ElfType, SectionType } from "./elf.js";
import { BUNDLE_MAGIC, identifyStart } from "./identify.js";
import { cString, rangeOf, readU64 } from "./range.js";
import { buildStringTable } from "./string-table.js";

interface Section {
  /** A character to a byte. */
  name: string;
  readonly header: Buffer;
  contents: Uint8Array;
  /** Sections keep their order in the file. */
  readonly position: number;
}

const FILE_HEADER_SIZE = 64;
const SECTION_HEADER_SIZE = 64;
const SYMBOL_SIZE = 24;
const Field = { name: 0, type: 4, flags: 8, offset: 24, size: 32, link: 40, alignment: 48 } as const;
const SECTION_IS_EXCLUDED = 0x80000000;
/** From here on, counts and indices do not fit the file header and stand in section 0. */
const FIRST_RESERVED_INDEX = 0xff00;
const MAX_PADDING = 1 << 30;

/** The host's entry is this one byte, as its code is the object itself. */
export const HOST_PLACEHOLDER = Buffer.alloc(1);

class HostObject {
  readonly sections: Section[];
  private readonly fileHeader: Buffer;
  private readonly sectionNames: Section;
  private readonly symbols: Buffer[] = [];
  private readonly symbolNames: Section | undefined;

  constructor(object: Buffer) {
    const isElf = identifyStart(object) === "elf";
    const elf = isElf ? addon.readElf(rangeOf(object), { prefixes: [""], types: [] }) : undefined;
    if (elf?.type !== ElfType.relocatable || !elf.is64Bit || !elf.isLittleEndian)
      throw formatError(
        "offlink bundles into, and unbundles the host from, only a 64-bit little-endian ELF object file",
      );
    this.fileHeader = Buffer.from(object.subarray(0, FILE_HEADER_SIZE));
    const tableOffset = readU64(object, 40);
    this.sections = elf.sections.map(({ index, offset, size }) => {
      const at = tableOffset + index * SECTION_HEADER_SIZE;
      const header = Buffer.from(object.subarray(at, at + SECTION_HEADER_SIZE));
      return {
        name: "",
        header,
        contents: object.subarray(offset, offset + size),
        position: readU64(header, Field.offset),
      };
    });

    const namesIndex = object.readUInt16LE(62);
    const names = this.sections[namesIndex === 0xffff ? (elf.sections[0]?.link ?? 0) : namesIndex];
    if (!names || names === this.sections[0]) throw formatError("no section holds the section names", 62);
    this.sectionNames = names;
    const text = Buffer.from(names.contents);
    for (const section of this.sections) section.name = cString(text, section.header.readUInt32LE(Field.name));

    const table = elf.sections.find(({ type }) => type === SectionType.symbols);
    if (!table) return;
    // This checks the names, which are copied below.
    addon.readElfSymbols(rangeOf(object));
    this.symbolNames = this.sections[table.link];
    const records = Buffer.from(required(this.sections[table.index]).contents);
    required(this.sections[table.index]).contents = records;
    for (let at = 0; at + SYMBOL_SIZE <= records.length; at += SYMBOL_SIZE)
      this.symbols.push(records.subarray(at, at + SYMBOL_SIZE));
  }

  add({ id, contents }: BundleEntry): void {
    const header = Buffer.alloc(SECTION_HEADER_SIZE);
    header.writeUInt32LE(SectionType.programBits, Field.type);
    header.writeUInt32LE(SECTION_IS_EXCLUDED, Field.flags);
    header.writeUInt32LE(1, Field.alignment);
    const name = Buffer.from(BUNDLE_MAGIC + id).toString("latin1");
    this.sections.push({ name, header, contents, position: Number.MAX_VALUE });
  }

  /** After `ld -r` other sections follow them and symbols name them. They are then emptied, so that no index changes. */
  removeBundle(): void {
    const named = new Set(this.symbols.map((symbol) => symbol.readUInt16LE(6)));
    const isEntry = (section: Section | undefined): boolean => section?.name.startsWith(BUNDLE_MAGIC) ?? false;
    while (
      isEntry(this.sections.at(-1)) &&
      !named.has(this.sections.length - 1) &&
      this.sections.at(-1) !== this.sectionNames
    )
      this.sections.pop();
    for (const section of this.sections.filter(isEntry))
      Object.assign(section, { name: ".unbundled", contents: new Uint8Array() });
  }

  private rebuildStringTables(): void {
    const oldNames = Buffer.from(this.symbolNames?.contents ?? []);
    let nameBytes = 0;
    const symbolOf = (record: Buffer): { name: string; header: Buffer } => {
      const name = cString(oldNames, record.readUInt32LE(0));
      nameBytes += name.length;
      if (nameBytes > 16 * oldNames.length + (1 << 20)) throw formatError("names overlap beyond all reason");
      return { name, header: record };
    };
    for (const table of new Set([this.sectionNames, this.symbolNames ?? this.sectionNames])) {
      const users = [
        ...(table === this.sectionNames ? this.sections : []),
        ...(table === this.symbolNames ? this.symbols.map(symbolOf) : []),
      ];
      const built = buildStringTable(
        users.map(({ name }) => name),
        "latin1",
      );
      table.contents = built.table;
      for (const { name, header } of users) header.writeUInt32LE(required(built.offsets.get(name)), Field.name);
    }
  }

  write(): Uint8Array[] {
    this.rebuildStringTables();
    const file = new Chunks();
    file.append([this.fileHeader]);
    let room = MAX_PADDING;
    for (const { header, contents } of this.sections.slice(1).sort((a, b) => a.position - b.position)) {
      const alignment = readU64(header, Field.alignment) || 1;
      room -= alignment;
      if (room < 0) throw formatError(`a section has an alignment of ${alignment}`);
      header.writeBigUInt64LE(BigInt(file.append([contents], alignment)), Field.offset);
      if (header.readUInt32LE(Field.type) !== SectionType.noBits)
        header.writeBigUInt64LE(BigInt(contents.length), Field.size);
    }
    const count = this.sections.length;
    this.fileHeader.writeUInt16LE(count < FIRST_RESERVED_INDEX ? count : 0, 60);
    required(this.sections[0]).header.writeBigUInt64LE(BigInt(count < FIRST_RESERVED_INDEX ? 0 : count), Field.size);
    const tableOffset = file.append([Buffer.concat(this.sections.map(({ header }) => header))], 8);
    this.fileHeader.writeBigUInt64LE(BigInt(tableOffset), 40);
    return file.pieces;
  }
}

export function writeObjectBundle(host: Buffer, entries: readonly BundleEntry[]): Uint8Array[] {
  const object = new HostObject(host);
  for (const entry of entries) object.add(entry);
  return object.write();
}

export function hostOfObjectBundle(bundle: Buffer): Uint8Array[] {
  const object = new HostObject(bundle);
  object.removeBundle();
  return object.write();
}
