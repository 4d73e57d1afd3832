/** Python wheels, which are zip files. */

import { crc32 } from "node:zlib";
import type { Entry } from "yauzl";
import type { Range } from "../system/addon.js";
import { required } from "../system/collections.js";
import { describeError, formatError } from "../system/errors.js";
import type { Budget } from "./budget.js";
import { Compressed, Plain } from "./contents.js";
import { identifyStart } from "./identify.js";
import { readAt, readRange, readRangeInto, slice } from "./range.js";
import { isNamedAsText, mayHoldDeviceCode } from "./sieve.js";

export interface ZipMember {
  readonly name: string;
  /** Throws whatever is wrong with the member. */
  open(): Range;
}

const Method = { stored: 0, deflated: 8 } as const;
const LOCAL_HEADER_SIZE = 30;
/** What other threads may inflate before its turn comes. */
const AHEAD = { members: 16, bytes: 256 << 20 } as const;

async function readDirectory(file: Range, budget: Budget): Promise<Entry[]> {
  const { default: yauzl } = await import("yauzl");
  // yauzl's own reader would make two trips to another thread for each entry.
  class Reader extends yauzl.RandomAccessReader {
    override read(buffer: Buffer, at: number, size: number, position: number, done: (error: Error | null) => void) {
      Promise.resolve()
        .then(() => readRangeInto(slice(file, position, size, "entry"), buffer.subarray(at)))
        .then(() => done(null), done);
    }
  }
  const entries: Entry[] = [];
  try {
    // Names are only ever shown, so one that leads out of the folder is no reason to refuse the file.
    const zip = await yauzl.fromRandomAccessReaderPromise(new Reader(), file.size, { decodeStrings: false });
    budget.addEntries(zip.entryCount, 0);
    for await (const entry of zip.eachEntry()) entries.push(entry);
  } catch (error) {
    throw formatError(`cannot read the zip directory: ${describeError(error)}`);
  }
  return entries;
}

function contentsOf(entry: Entry, file: Range, budget: Budget): Plain | Compressed {
  const { relativeOffsetOfLocalHeader: offset, compressionMethod: method } = entry;
  if (entry.isEncrypted()) throw formatError("is encrypted", offset);
  const header = readAt(file, offset, LOCAL_HEADER_SIZE, "zip member's header");
  if (identifyStart(header) !== "zip") throw formatError("corrupt zip member: wrong magic number", offset);
  const start = offset + LOCAL_HEADER_SIZE + header.readUInt16LE(26) + header.readUInt16LE(28);
  const stored = slice(file, start, entry.compressedSize, "zip member");
  if (method === Method.stored) return new Plain(stored);
  if (method === Method.deflated) return new Compressed("deflate", stored, entry.uncompressedSize, budget);
  throw formatError(`is compressed by zip's method ${method}, which wheels do not use`, offset);
}

/** Deflate has no checksum of its own, and a damaged stream often inflates to the right size. */
async function inflate(entry: Entry, contents: Compressed): Promise<Range> {
  await contents.preload();
  const range = contents.open();
  if (crc32(readRange(range)) !== entry.crc32)
    throw formatError("corrupt zip member: wrong checksum", entry.relativeOffsetOfLocalHeader);
  return range;
}

/** Nothing for a member that holds no device code. It never rejects, as nobody may be waiting yet. */
function startUnpacking(entry: Entry, file: Range, budget: Budget): Promise<ZipMember> | undefined {
  const name = entry.fileNameRaw.toString();
  if (isNamedAsText(name)) return undefined;
  const member = (open: () => Range): ZipMember => ({ name, open });
  const failed = (error: unknown): ZipMember =>
    member(() => {
      throw error;
    });
  try {
    const contents = contentsOf(entry, file, budget);
    if (!mayHoldDeviceCode(contents)) return undefined;
    const unpacked = contents instanceof Compressed ? inflate(entry, contents) : Promise.resolve(contents.stored);
    return unpacked.then((range) => member(() => range), failed);
  } catch (error) {
    return Promise.resolve(failed(error));
  }
}

/** The members that may hold device code or are damaged, in order. */
export async function* unpackZip(file: Range, budget: Budget): AsyncGenerator<ZipMember> {
  const queue: { member: Promise<ZipMember>; size: number }[] = [];
  const isFull = (): boolean =>
    queue.length > AHEAD.members || queue.reduce((sum, { size }) => sum + size, 0) > AHEAD.bytes;
  try {
    for (const entry of await readDirectory(file, budget)) {
      const member = startUnpacking(entry, file, budget);
      if (!member) continue;
      queue.push({ member, size: entry.uncompressedSize });
      while (isFull()) yield required(queue.shift()).member;
    }
    while (queue.length > 0) yield required(queue.shift()).member;
  } finally {
    // The caller closes the file next.
    await Promise.all(queue.map(({ member }) => member));
  }
}
