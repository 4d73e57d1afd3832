import { createRequire } from "node:module";
import { installation } from "./installation.js";

/** Bytes of an open file or of memory. Every offset that the addon returns counts from the origin's start. */
export interface Range {
  readonly origin: number | Uint8Array;
  readonly offset: number;
  readonly size: number;
}

export interface ElfSection {
  index: number;
  name: string;
  type: number;
  flags: number;
  offset: number;
  /** Bytes in the file, so 0 for `.bss`. */
  size: number;
  memorySize: number;
  alignment: number;
  link: number;
  info: number;
  entrySize: number;
}

export interface Elf {
  is64Bit: boolean;
  isLittleEndian: boolean;
  osAbi: number;
  abiVersion: number;
  type: number;
  machine: number;
  flags: number;
  sections: ElfSection[];
}

export interface OffloadEntry {
  version: number;
  imageKind: number;
  offloadKind: number;
  flags: number;
  strings: [key: string, value: string][];
  offset: number;
  size: number;
}

export interface Bitcode {
  /** Less than the range where another bitcode file follows. */
  size: number;
  producer: string;
  triple: string;
  sectionNames: string[];
  embedded: Uint8Array[];
}

export interface BitcodeFunctions {
  /** Those with a body and a calling convention other than C's. */
  functions: { name: string; callingConvention: number }[];
  /** A string attribute stands in it as key, NUL, value, NUL. */
  attributes: string;
}

export interface PackedSymbols {
  /** Each ends in a NUL. */
  names: Uint8Array;
  flags: Uint8Array;
}

/** A file passes if its name has none of the endings, and its start has one of the marks. */
export interface Sieve {
  readonly endings: readonly string[];
  readonly marks: readonly Mark[];
}

/** Bytes that stand somewhere within a file's first `reach`. */
export interface Mark {
  readonly bytes: Uint8Array;
  readonly reach: number;
}

/** Paths from a folder, each with a slash in front, in no order. */
export interface Findings {
  /** Those that have one of the marks, or cannot be read. */
  files: string[];
  links: string[];
  /** The folders that cannot be read. */
  failures: { path: string; errno: number }[];
}

export interface SpawnOptions {
  argv: readonly string[];
  environment: readonly string[];
  cwd: string;
  descriptors: readonly [stdin: number, stdout: number, stderr: number];
  hasOwnSession: boolean;
}

/** Errors carry the code EFORMAT for bad input and ESYSTEM for a failed system call. */
interface Addon {
  /** Lists only the sections that have one of the name prefixes or one of the types. */
  readElf(range: Range, wanted: { prefixes: readonly string[]; types: readonly number[] }): Elf;
  readElfSymbols(range: Range): PackedSymbols;
  readArchive(range: Range): { isThin: boolean; members: { name: string; offset: number; size: number }[] };
  readOffloadBinaries(range: Range): OffloadEntry[];
  readBitcode(range: Range, embeddedSection: string): Bitcode;
  readBitcodeFunctions(range: Range): BitcodeFunctions;
  readBitcodeSymbols(range: Range): PackedSymbols | undefined;
  /** Stops where `output` is full, and `frameSize` is then 0. */
  decodeZstd(frame: Range, output: Uint8Array): { size: number; frameSize: number };
  encodeZstd(bytes: Uint8Array, level: number): Uint8Array;
  spawn(options: SpawnOptions): number;
  /** False where it is not permitted. */
  setIdle(pid: number, isIdle: boolean): boolean;
  /** The wait status, once the child has ended. */
  reap(pid: number): number | undefined;
  /** For each path: device, inode, size, and seconds and nanoseconds of mtime and ctime. Zeros for a missing file. */
  statAll(paths: readonly string[]): Float64Array;
  /** Finds the files below the folder that pass, and follows no link. Ends early once `stop[0]` is set. */
  siftFolder(path: string, sieve: Sieve, stop: Uint8Array): Findings;
  socketPair(): [number, number];
  /** The end to read, then the end to write. */
  pipe(): [number, number];
  memoryFile(): number;
  peerIsSameUser(socket: number): boolean;
  trimHeap(): void;
}

export const addon: Addon = createRequire(import.meta.url)(installation.addon);
