import { addon, type ElfSection } from "../system/addon.js";
import { alignUp, Chunks } from "../system/bytes.js";
import { required } from "../system/collections.js";
import { SectionType } from "./elf.js";
import { rangeOf } from "./range.js";

const SECTION_HEADER_SIZE = 64;
const SYMBOL_SIZE = 24;
const RELOCATION_SIZE = 24;
const HIDDEN = 2;
const GLOBAL_OBJECT = 0x11;

/** Views of the records in a table, through which they can be changed. */
function recordsOf(table: Buffer, size: number): Buffer[] {
  return Array.from({ length: Math.floor(table.length / size) }, (_, index) =>
    table.subarray(index * size, (index + 1) * size),
  );
}

/**
 * Changes a little-endian 64-bit relocatable object that a compiler has just written. New contents
 * go to the end of the file and new strings to the end of their table, so whatever else points
 * into either stays right, also in the sections of NVIDIA's that we do not understand.
 */
export class ElfEditor {
  readonly sections: readonly ElfSection[];
  private readonly bytes: Buffer;
  private readonly replacements = new Map<ElfSection, Chunks>();

  constructor(object: Uint8Array) {
    this.bytes = Buffer.from(object);
    this.sections = addon.readElf(rangeOf(this.bytes), { prefixes: [""], types: [] }).sections;
  }

  section(name: string): ElfSection {
    return required(this.sections.find((section) => section.name === name));
  }

  /** The section's original bytes, which may be changed in place. */
  contents(section: ElfSection): Buffer {
    return this.bytes.subarray(section.offset, section.offset + section.size);
  }

  replaceContents(section: ElfSection, pieces: readonly Uint8Array[]): void {
    this.replacements.set(section, new Chunks());
    this.extend(section, pieces);
  }

  setType(section: ElfSection, type: number): void {
    this.header(section).writeUInt32LE(type, 4);
  }

  renameSection(section: ElfSection, name: string): void {
    const index = this.bytes.readUInt16LE(62);
    const names = required(this.sections[index === 0xffff ? required(this.sections[0]).link : index]);
    this.header(section).writeUInt32LE(this.addString(names, name), 0);
  }

  /** Names are Latin-1, a character to a byte. Cubins for sm_100 and later have a second symbol table. */
  renameSymbols(rename: (name: string) => string): void {
    const strings = required(this.sections[this.symbolTable.link]);
    const text = this.contents(strings).toString("latin1");
    for (const table of this.sections.filter(
      ({ link, entrySize }) => link === strings.index && entrySize === SYMBOL_SIZE,
    )) {
      for (const symbol of recordsOf(this.contents(table), SYMBOL_SIZE)) {
        const start = symbol.readUInt32LE(0);
        const name = text.slice(start, text.indexOf("\0", start));
        const newName = rename(name);
        if (newName !== name) symbol.writeUInt32LE(this.addString(strings, newName), 0);
      }
    }
  }

  /** Defines a hidden symbol for the whole of a section. */
  addSymbol(name: string, section: ElfSection): void {
    const symbol = Buffer.alloc(SYMBOL_SIZE);
    symbol.writeUInt32LE(this.addString(required(this.sections[this.symbolTable.link]), name), 0);
    symbol.set([GLOBAL_OBJECT, HIDDEN], 4);
    symbol.writeUInt16LE(section.index, 6);
    this.extend(this.symbolTable, [symbol]);
  }

  /** Changes the addend of every relocation that points into `section`. */
  moveReferences(section: ElfSection, move: (addend: number) => number): void {
    const symbols = recordsOf(this.contents(this.symbolTable), SYMBOL_SIZE);
    for (const relocation of this.relocations(() => true)) {
      if (symbols[relocation.readUInt32LE(12)]?.readUInt16LE(6) !== section.index) continue;
      relocation.writeBigInt64LE(BigInt(move(Number(relocation.readBigInt64LE(16)))), 16);
    }
  }

  /** Reverses a section that is an array of pointers. */
  reversePointers(section: ElfSection): void {
    for (const relocation of this.relocations((table) => table.info === section.index)) {
      relocation.writeBigUInt64LE(BigInt(section.size - 8) - relocation.readBigUInt64LE(0), 0);
    }
  }

  finish(): Uint8Array[] {
    const file = new Chunks();
    file.append([this.bytes]);
    for (const [section, { pieces, size }] of this.replacements) {
      const header = this.header(section);
      const alignment = alignUp(Number(header.readBigUInt64LE(48)) || 1, 8);
      header.writeBigUInt64LE(BigInt(file.append(pieces, alignment)), 24);
      header.writeBigUInt64LE(BigInt(size), 32);
    }
    return file.pieces;
  }

  private get symbolTable(): ElfSection {
    return required(this.sections.find((section) => section.type === SectionType.symbols));
  }

  private relocations(isWanted: (table: ElfSection) => boolean): Buffer[] {
    const tables = this.sections.filter((table) => table.type === SectionType.relocations && isWanted(table));
    return tables.flatMap((table) => recordsOf(this.contents(table), RELOCATION_SIZE));
  }

  private header(section: ElfSection): Buffer {
    const start = Number(this.bytes.readBigUInt64LE(40)) + section.index * SECTION_HEADER_SIZE;
    return this.bytes.subarray(start, start + SECTION_HEADER_SIZE);
  }

  private addString(table: ElfSection, text: string): number {
    return this.extend(table, [Buffer.from(`${text}\0`, "latin1")]);
  }

  private extend(section: ElfSection, pieces: readonly Uint8Array[]): number {
    if (!this.replacements.has(section)) this.replaceContents(section, [this.contents(section)]);
    return required(this.replacements.get(section)).append(pieces);
  }
}
