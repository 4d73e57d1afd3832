/** The parts of a cubin that NVIDIA does not document. Their meanings were found by varying compiler options. */

import type { Kernel } from "../../client/results.js";
import { addon, type Range } from "../system/addon.js";
import { formatError } from "../system/errors.js";
import { SectionType } from "./elf.js";
import { cString, readRange, within } from "./range.js";

const SYMBOL_SIZE = 24;
const FUNCTION_SYMBOL = 2;
const SYMBOL_IS_KERNEL = 0x10;
const SIZED_RECORD = 4;
const Attribute = { isArchSpecific: 0x09, frameSize: 0x11, stackSize: 0x12, registers: 0x2f } as const;
const UNBOUNDED_STACK = 0xffffffff;
const SHARED_PREFIX = ".nv.shared.";

/** A record is a format, an attribute and 16 bits, which are its value or the size of its value. */
function* recordsOf(section: Buffer): Generator<{ attribute: number; value: Buffer }> {
  for (let at = 0; at + 4 <= section.length; ) {
    const size = section[at] === SIZED_RECORD ? section.readUInt16LE(at + 2) : undefined;
    const end = at + 4 + (size ?? 0);
    yield { attribute: section.readUInt8(at + 1), value: section.subarray(at + (size === undefined ? 2 : 4), end) };
    at = end;
  }
}

/** From CUDA 13 on the header has no suffix, and the only trace of `f` is ptxas's command line. */
export function cubinSuffix(range: Range): "a" | "f" | "" {
  const { sections } = addon.readElf(range, { prefixes: [".nv.compat", ".note.nv.tkinfo"], types: [] });
  const contentsOf = (name: string): Buffer => {
    const section = sections.find((candidate) => candidate.name === name);
    return section ? readRange(within(range, section)) : Buffer.alloc(0);
  };
  for (const { attribute, value } of recordsOf(contentsOf(".nv.compat"))) {
    if (attribute === Attribute.isArchSpecific && value[0] === 1) return "a";
  }
  return /-arch sm_\d+f/.test(contentsOf(".note.nv.tkinfo").toString("latin1", 0, 1 << 16)) ? "f" : "";
}

export function cubinKernels(range: Range): Kernel[] {
  const { sections, is64Bit } = addon.readElf(range, { prefixes: [""], types: [] });
  const table = sections.find(({ type }) => type === SectionType.symbols);
  const strings = table && sections[table.link];
  if (!table || !strings || !is64Bit) return [];
  const [symbols, names] = [readRange(within(range, table)), readRange(within(range, strings))];
  const byName = new Map(sections.map((section) => [section.name, section]));

  const info = byName.get(".nv.info");
  const figures = new Map<string, number>();
  for (const { attribute, value } of info ? recordsOf(readRange(within(range, info))) : []) {
    if (value.length === 8) figures.set(`${attribute} ${value.readUInt32LE(0)}`, value.readUInt32LE(4));
  }

  const kernels: Kernel[] = [];
  let nameBytes = 0;
  for (let at = 0; at + SYMBOL_SIZE <= symbols.length; at += SYMBOL_SIZE) {
    const isKernel =
      (symbols.readUInt8(at + 4) & 0xf) === FUNCTION_SYMBOL && symbols.readUInt8(at + 5) & SYMBOL_IS_KERNEL;
    if (!isKernel || symbols.readUInt16LE(at + 6) === 0) continue;
    const name = cString(names, symbols.readUInt32LE(at), "utf8");
    nameBytes += name.length;
    if (nameBytes > range.size) throw formatError("names overlap beyond all reason", table.offset + at);
    const figure = (attribute: number): number | undefined => figures.get(`${attribute} ${at / SYMBOL_SIZE}`);
    const stack = figure(Attribute.stackSize) ?? figure(Attribute.frameSize) ?? 0;
    kernels.push({
      name,
      registers: figure(Attribute.registers) ?? null,
      scalarRegisters: null,
      sharedMemory: byName.get(SHARED_PREFIX + name)?.memorySize ?? 0,
      stack: stack === UNBOUNDED_STACK ? null : stack,
    });
  }
  return kernels;
}
