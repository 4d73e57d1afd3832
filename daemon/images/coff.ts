/** The section table of a Windows object, program or DLL. */

import type { Range } from "../system/addon.js";
import { cString, readAt, readRange, readStart, restOf, slice } from "./range.js";

export interface CoffSection {
  readonly name: string;
  readonly range: Range;
}

interface Layout {
  readonly tableOffset: number;
  readonly count: number;
  readonly stringsOffset: number;
  readonly isLinked: boolean;
}

/** Of an object for x86-64, one for AArch64, a big object, and a linked file. */
const [X86_64, AARCH64, BIG_OBJECT, LINKED] = ["\x64\x86", "\x64\xaa", "\0\0\xff\xff", "MZ"];
export const COFF_STARTS = [X86_64, AARCH64, BIG_OBJECT, LINKED];
const BIG_OBJECT_CLASS = "c7a1bad1eebaa94baf20faf66aa4dcb8";
const HEADER_SIZE = 20;
const SECTION_SIZE = 40;
const MAX_NAME_SIZE = 1100;

function plainLayout(header: Buffer, at: number): Layout {
  return {
    tableOffset: at + HEADER_SIZE + header.readUInt16LE(16),
    count: header.readUInt16LE(2),
    stringsOffset: header.readUInt32LE(8) + 18 * header.readUInt32LE(12),
    isLinked: at > 0,
  };
}

/** An object has no magic number, so this goes by its machine and its lack of an optional header. */
function layoutOf(range: Range): Layout | undefined {
  const start = readStart(range, 64);
  if (start.length < 64) return undefined;
  const first = start.toString("latin1", 0, 2);
  if ((first === X86_64 || first === AARCH64) && start.readUInt16LE(16) === 0) return plainLayout(start, 0);
  if (start.toString("hex", 12, 28) === BIG_OBJECT_CLASS) {
    const stringsOffset = start.readUInt32LE(48) + 20 * start.readUInt32LE(52);
    return { tableOffset: 56, count: start.readUInt32LE(44), stringsOffset, isLinked: false };
  }
  const at = start.readUInt32LE(60);
  if (first !== LINKED || at + 4 + HEADER_SIZE > range.size) return undefined;
  const header = readAt(range, at, 4 + HEADER_SIZE, "PE header");
  return header.toString("latin1", 0, 4) === "PE\0\0" ? plainLayout(header.subarray(4), at + 4) : undefined;
}

export function isCoff(range: Range): boolean {
  return layoutOf(range) !== undefined;
}

/** The sections that have bytes in the file and a name that is wanted. */
export function readCoffSections(range: Range, isWanted: (name: string) => boolean): CoffSection[] {
  const layout = layoutOf(range);
  if (!layout) return [];
  const table = readRange(slice(range, layout.tableOffset, layout.count * SECTION_SIZE, "section table"));
  const sections: CoffSection[] = [];
  for (let at = 0; at < table.length; at += SECTION_SIZE) {
    let name = cString(table.subarray(at, at + 8), 0);
    if (/^\/\d+$/.test(name)) {
      const offset = layout.stringsOffset + Number(name.slice(1));
      slice(range, offset, 1, "section name");
      name = cString(readStart(restOf(range, offset), MAX_NAME_SIZE), 0);
    }
    const [loadedSize, storedSize] = [table.readUInt32LE(at + 8), table.readUInt32LE(at + 16)];
    const [offset, size] = [
      table.readUInt32LE(at + 20),
      layout.isLinked ? Math.min(loadedSize, storedSize) : storedSize,
    ];
    if (offset > 0 && isWanted(name)) sections.push({ name, range: slice(range, offset, size, "section") });
  }
  return sections;
}
