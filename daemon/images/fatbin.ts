/** Reads NVIDIA's fatbins. The format is undocumented, so what is not understood is listed and handed out as stored. */

import type { ImageFormat } from "../../client/results.js";
import type { Range } from "../system/addon.js";
import { formatError } from "../system/errors.js";
import { NVIDIA_TRIPLE } from "../targets/target.js";
import type { Budget } from "./budget.js";
import type { Container, Entry } from "./container.js";
import { Compressed, Plain } from "./contents.js";
import { FATBIN_MAGIC } from "./identify.js";
import { readAt, readU64, restOf, skipZeros, slice } from "./range.js";

const HEADER_SIZE = 16;
const MIN_ENTRY_HEADER_SIZE = 64;
const FORMATS: Readonly<Record<number, ImageFormat>> = { 1: "ptx", 2: "cubin", 8: "ltoir" };
const Flag = { lz4: 0x2000, zstd: 0x8000, archSpecific: 0x100000, familySpecific: 0x200000 } as const;

function readEntry(rest: Range, budget: Budget): { entry: Entry; size: number } {
  const header = readAt(rest, 0, MIN_ENTRY_HEADER_SIZE, "fatbin entry");
  const headerSize = header.readUInt32LE(4);
  if (headerSize < MIN_ENTRY_HEADER_SIZE) throw formatError("corrupt fatbin: impossible entry size", rest.offset);
  const payload = slice(rest, headerSize, readU64(header, 8), "fatbin entry's image");
  const format = FORMATS[header.readUInt16LE(0)] ?? "unknown";
  const flags = header.readUInt32LE(40);

  // LTO IR has the zstd flag, but is not a zstd frame.
  const method =
    format !== "ptx" && format !== "cubin" ? undefined : flags & Flag.zstd ? "zstd" : flags & Flag.lz4 && "lz4";
  const contents = method
    ? new Compressed(
        method,
        slice(payload, 0, header.readUInt32LE(16), "compressed image"),
        readU64(header, 56),
        budget,
      )
    : new Plain(payload);
  const suffix = flags & Flag.archSpecific ? "a" : flags & Flag.familySpecific ? "f" : "";
  const entry: Entry = {
    offloadKind: "cuda",
    triple: NVIDIA_TRIPLE,
    arch: `sm_${header.readUInt32LE(28)}${suffix}`,
    format,
    contents,
    ptxVersion: format === "ptx" ? 10 * header.readUInt16LE(26) + header.readUInt16LE(24) : undefined,
  };
  return { entry, size: headerSize + payload.size };
}

export function* readFatbins(range: Range, budget: Budget): Generator<Container> {
  for (let rest = skipZeros(range); rest.size > 0; ) {
    const header = readAt(rest, 0, HEADER_SIZE, "fatbin header");
    if (header.toString("latin1", 0, 4) !== FATBIN_MAGIC || header.readUInt16LE(6) < HEADER_SIZE)
      throw formatError("corrupt fatbin: wrong magic number or header size", rest.offset);
    const body = slice(rest, header.readUInt16LE(6), readU64(header, 8), "fatbin");
    const entries: Entry[] = [];
    for (let at = 0; at < body.size; ) {
      budget.addEntries(1, body.offset + at);
      const { entry, size } = readEntry(restOf(body, at), budget);
      entries.push(entry);
      at += size;
    }
    yield { format: "fatbin", entries };
    rest = skipZeros(restOf(rest, header.readUInt16LE(6) + body.size));
  }
}
