import { msgpack } from "../../client/framing.js";
import type { ImageFormat, Kernel } from "../../client/results.js";
import { addon, type Range } from "../system/addon.js";
import { alignUp } from "../system/bytes.js";
import { formatError } from "../system/errors.js";
import { cubinKernels } from "./cubin.js";
import { Machine, readElfHeader, SECTION_IS_LOADED, SectionType } from "./elf.js";
import { cString, noRoom, readRange, within } from "./range.js";
import { readSymbols } from "./symbols.js";

const AMD_METADATA_NOTE = 32;
/** PTX, SPIR and AMDGPU. */
const KERNEL_CONVENTIONS = [71, 76, 91];
const SPIRV_HEADER_SIZE = 20;
const SpirvOpcode = { entryPoint: 15, function: 54 } as const;

function named(name: string): Kernel {
  return { name, registers: null, scalarRegisters: null, sharedMemory: null, stack: null };
}

function kernelsInMetadata(bytes: Buffer, offset: number): Kernel[] {
  const figure = (value: unknown): number | null => (typeof value === "number" ? value : null);
  try {
    const kernels: Record<string, unknown>[] = msgpack.unpack(bytes)["amdhsa.kernels"] ?? [];
    return kernels.map((kernel) => ({
      name: String(kernel[".name"]),
      registers: figure(kernel[".vgpr_count"]),
      scalarRegisters: figure(kernel[".sgpr_count"]),
      sharedMemory: figure(kernel[".group_segment_fixed_size"]),
      stack: figure(kernel[".private_segment_fixed_size"]),
    }));
  } catch {
    throw formatError("corrupt kernel metadata", offset);
  }
}

/** An image that was linked from several partitions has a note for each. Code object v2 has none. */
function amdKernels(range: Range): Kernel[] | null {
  const section = addon
    .readElf(range, { prefixes: [], types: [SectionType.note] })
    .sections.find(({ name }) => name === ".note");
  if (!section) return null;
  const notes = readRange(within(range, section));
  const lists: Kernel[][] = [];
  for (let at = 0; at + 12 <= notes.length; ) {
    const start = at + 12 + alignUp(notes.readUInt32LE(at), 4);
    const end = start + notes.readUInt32LE(at + 4);
    if (end > notes.length) throw noRoom("note", section.offset + at);
    if (notes.readUInt32LE(at + 8) === AMD_METADATA_NOTE)
      lists.push(kernelsInMetadata(notes.subarray(start, end), section.offset + start));
    at = alignUp(end, 4);
  }
  return lists.length > 0 ? lists.flat() : null;
}

/** OpenMP offload to a CPU has only its naming rule to go by. */
function hostKernels(range: Range): Kernel[] | null {
  const symbols = readSymbols(range)?.filter(
    ({ name, isDefined }) => isDefined && name.startsWith("__omp_offloading_"),
  );
  return symbols?.filter(({ name }) => /_l\d+(_\d+)?$/.test(name)).map(({ name }) => named(name)) ?? null;
}

function bitcodeKernels(range: Range): Kernel[] | null {
  const { functions } = addon.readBitcodeFunctions(range);
  const kernels = functions.filter(({ callingConvention }) => KERNEL_CONVENTIONS.includes(callingConvention));
  if (kernels.length > 0) return kernels.map(({ name }) => named(name));
  const { producer, triple } = addon.readBitcode(range, "");
  // Up to LLVM 19, only metadata marks a CUDA kernel.
  return triple.startsWith("nvptx") && /^LLVM1\d/.test(producer) ? null : hostKernels(range);
}

function ptxKernels(text: Buffer): Kernel[] {
  const kernels = new Set<string>();
  // The text may be longer than a string can be.
  for (let at = text.indexOf(".entry"), lineEnd = 0; at >= 0; at = text.indexOf(".entry", lineEnd)) {
    lineEnd = text.indexOf("\n", at) + 1 || text.length;
    const line = text.toString("latin1", text.lastIndexOf("\n", at) + 1, Math.min(lineEnd, at + (1 << 20)));
    const name = /^\s*(?:\.(?:visible|weak)\s+)?\.entry\s+([\w$%]+)/.exec(line)?.[1];
    if (name) kernels.add(name);
  }
  return [...kernels].map(named);
}

function spirvKernels(range: Range): Kernel[] {
  const words = readRange(range);
  const kernels: Kernel[] = [];
  for (let at = SPIRV_HEADER_SIZE; at + 4 <= words.length && words.readUInt16LE(at) !== SpirvOpcode.function; ) {
    const end = at + 4 * words.readUInt16LE(at + 2);
    if (end === at || end > words.length) throw noRoom("SPIR-V instruction", range.offset + at);
    if (words.readUInt16LE(at) === SpirvOpcode.entryPoint)
      kernels.push(named(cString(words.subarray(at, end), 12, "utf8")));
    at = end;
  }
  return kernels;
}

/** Null where the image does not tell. */
export function readKernels(format: ImageFormat, range: Range): Kernel[] | null {
  switch (format) {
    case "cubin":
      return cubinKernels(range);
    case "elf":
      return readElfHeader(range).machine === Machine.amdgpu ? amdKernels(range) : hostKernels(range);
    case "bitcode":
      return bitcodeKernels(range);
    case "ptx":
      return ptxKernels(readRange(range));
    case "spirv":
      return spirvKernels(range);
    default:
      return null;
  }
}

/** nvcc leaves a cubin for a source file that has neither code nor data for the GPU. Nothing ever loads it. */
export function isEmptyCubin(range: Range): boolean {
  const { sections } = addon.readElf(range, { prefixes: [""], types: [] });
  return !sections.some(
    ({ flags, memorySize, name }) =>
      flags & SECTION_IS_LOADED && memorySize > 0 && !name.startsWith(".nv.shared.reserved"),
  );
}
