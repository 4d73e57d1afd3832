/** Python wheels, which are zip files. */

import type { Range } from "../system/addon.js";
import { describeError, formatError } from "../system/errors.js";
import type { Budget } from "./budget.js";
import { Compressed, type Contents, Plain } from "./contents.js";
import { readAt, slice } from "./range.js";

export interface ZipMember {
  readonly name: string;
  /** Given the whole file's range. */
  contents(file: Range): Contents;
}

const Method = { stored: 0, deflated: 8 } as const;
const LOCAL_HEADER_SIZE = 30;

export async function readZipDirectory(path: string, budget: Budget): Promise<ZipMember[]> {
  const { default: yauzl } = await import("yauzl");
  const members: ZipMember[] = [];
  try {
    // Names are only ever shown, so one that leads out of the folder is no reason to refuse the file.
    const zip = await yauzl.openPromise(path, { decodeStrings: false });
    for await (const entry of zip.eachEntry()) {
      const { relativeOffsetOfLocalHeader: offset, compressionMethod: method } = entry;
      budget.addEntries(1, offset);
      const contents = (file: Range): Contents => {
        if (entry.isEncrypted()) throw formatError("is encrypted", offset);
        const header = readAt(file, offset, LOCAL_HEADER_SIZE, "zip member's header");
        const start = offset + LOCAL_HEADER_SIZE + header.readUInt16LE(26) + header.readUInt16LE(28);
        const stored = slice(file, start, entry.compressedSize, "zip member");
        if (method === Method.stored) return new Plain(stored);
        if (method === Method.deflated) return new Compressed("deflate", stored, entry.uncompressedSize, budget);
        throw formatError(`is compressed by zip's method ${method}, which wheels do not use`, offset);
      };
      members.push({ name: entry.fileNameRaw.toString(), contents });
    }
  } catch (error) {
    throw formatError(`cannot read the zip directory: ${describeError(error)}`);
  }
  return members;
}
