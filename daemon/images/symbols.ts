import { addon, type PackedSymbols, type Range } from "../system/addon.js";
import { asBuffer } from "../system/bytes.js";
import { identify } from "./identify.js";

export interface LinkerSymbol {
  /** Its bytes as Latin-1, since a name need not be UTF-8. */
  readonly name: string;
  readonly isDefined: boolean;
  readonly isWeak: boolean;
  readonly isHidden: boolean;
  readonly isCommon: boolean;
}

const NO_SYMBOLS: PackedSymbols = { names: new Uint8Array(), flags: new Uint8Array() };

/** Nothing where they cannot be known: bitcode need not have a symbol table. */
export function readPackedSymbols(range: Range): PackedSymbols | undefined {
  const format = identify(range);
  if (format === "bitcode") return addon.readBitcodeSymbols(range);
  return format === "elf" ? addon.readElfSymbols(range) : NO_SYMBOLS;
}

export function unpackSymbols({ names, flags }: PackedSymbols): LinkerSymbol[] {
  const list = asBuffer(names).toString("latin1").split("\0");
  return Array.from(flags, (bits, index) => ({
    name: list[index] ?? "",
    isDefined: (bits & 1) === 0,
    isWeak: (bits & 2) !== 0,
    isHidden: (bits & 4) !== 0,
    isCommon: (bits & 8) !== 0,
  }));
}

export function readSymbols(range: Range): LinkerSymbol[] | undefined {
  const packed = readPackedSymbols(range);
  return packed && unpackSymbols(packed);
}
