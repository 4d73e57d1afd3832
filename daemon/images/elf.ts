import { addon, type Elf, type Range } from "../system/addon.js";
import { AMD_PROCESSOR_CODES } from "../targets/amd-processors.js";
import { AMD_TRIPLE, formatTargetId, NVIDIA_TRIPLE, type Target } from "../targets/target.js";
import { readStart, readU64 } from "./range.js";

export const ElfType = { relocatable: 1, executable: 2, shared: 3, core: 4 } as const;
export const Machine = { x86_64: 62, aarch64: 183, cuda: 190, amdgpu: 224 } as const;
export const SectionType = {
  programBits: 1,
  symbols: 2,
  relocations: 4,
  dynamic: 6,
  note: 7,
  noBits: 8,
  initArray: 14,
  finiArray: 15,
  offloading: 0x6fff4c0b,
} as const;
export const SECTION_IS_LOADED = 0x2;

export function readElfHeader(range: Range): Elf {
  return addon.readElf(range, { prefixes: [], types: [] });
}

/** From the first bytes of a little-endian file. */
function machineOf(start: Buffer): number | undefined {
  return start.length >= 20 ? start.readUInt16LE(18) : undefined;
}

export function isForGpu(start: Buffer): boolean {
  return machineOf(start) === Machine.amdgpu || machineOf(start) === Machine.cuda;
}

export const ELF_HEADER_SIZE = 64;

/** From the header of a 64-bit little-endian file. */
export function sectionTableOf(header: Buffer): { offset: number; size: number } {
  return { offset: readU64(header, 40), size: header.readUInt16LE(58) * header.readUInt16LE(60) };
}

/** A host program needs no section table to run, and `sstrip` and packers remove it. */
export function lacksSectionTable(range: Range): boolean {
  const header = readStart(range, ELF_HEADER_SIZE);
  const isHost = machineOf(header) === Machine.x86_64 || machineOf(header) === Machine.aarch64;
  if (!isHost || header.length < ELF_HEADER_SIZE) return false;
  return sectionTableOf(header).offset === 0 && header.readUInt16LE(16) !== ElfType.core;
}

function amdArch({ flags, abiVersion }: Elf): string {
  const code = flags & 0xff;
  const processor = Object.keys(AMD_PROCESSOR_CODES).find((name) => AMD_PROCESSOR_CODES[name] === code);
  const features = new Map<string, "+" | "-">();
  // From code object v4 on, two bits each: unsupported, any, off, on. Before that, one bit for on.
  const settings =
    abiVersion >= 2
      ? { xnack: (flags >> 8) & 3, sramecc: (flags >> 10) & 3 }
      : { xnack: flags & 0x100 && 3, sramecc: flags & 0x200 && 3 };
  for (const [name, setting] of Object.entries(settings)) {
    if (setting >= 2) features.set(name, setting === 3 ? "+" : "-");
  }
  return formatTargetId({ processor: processor ?? `amdgpu-0x${code.toString(16)}`, features });
}

/** What the header of a device image says that it is for. CUDA 13 keeps the `a` suffix elsewhere. */
export function targetOfElf(elf: Elf): Target | undefined {
  switch (elf.machine) {
    case Machine.amdgpu:
      return { triple: AMD_TRIPLE, arch: amdArch(elf) };
    case Machine.cuda: {
      const isOldLayout = elf.abiVersion < 8;
      const suffix = isOldLayout && elf.flags & 0x800 ? "a" : "";
      return {
        triple: NVIDIA_TRIPLE,
        arch: `sm_${(isOldLayout ? elf.flags : elf.flags >> 8) & 0xff}${suffix}`,
      };
    }
    case Machine.x86_64:
      return { triple: "x86_64-unknown-linux-gnu", arch: "" };
    case Machine.aarch64:
      return { triple: "aarch64-unknown-linux-gnu", arch: "" };
    default:
      return undefined;
  }
}
