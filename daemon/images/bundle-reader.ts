/** Reads clang-offload-bundler's binary, compressed and text bundles. */

import type { OffloadKind } from "../../client/results.js";
import type { Range } from "../system/addon.js";
import { formatError } from "../system/errors.js";
import type { Budget } from "./budget.js";
import { parseBundleId } from "./bundle.js";
import { ZSTD_METHOD } from "./compressed-bundle.js";
import type { Container, Entry } from "./container.js";
import { Compressed, type Contents, inside, Plain } from "./contents.js";
import { BUNDLE_MAGIC, identify, identifyStart } from "./identify.js";
import { cString, noRoom, readAt, readRange, readU64, restOf, skipZeros, slice } from "./range.js";

const KINDS = new Map<string, OffloadKind>([
  ["hip", "hip"],
  ["hipv4", "hip"],
  ["hcc", "hip"],
  ["openmp", "openmp"],
  ["cuda", "cuda"],
  ["sycl", "sycl"],
]);
const MAX_ID_SIZE = 1024;
const RECORD_SIZE = 24;
const COMPRESSED_HEADER_SIZES: Readonly<Record<number, number>> = { 1: 20, 2: 24, 3: 32 };
const TEXT_START = ` ${BUNDLE_MAGIC}__START__ `;
const TEXT_END = ` ${BUNDLE_MAGIC}__END__ `;
/** Its first marker stands within this many bytes. */
export const TEXT_BUNDLE_REACH = 64;

export function bundleEntry(id: string, contents: Contents): Entry {
  const { kind, triple, arch } = parseBundleId(id);
  return { id, triple, arch, offloadKind: KINDS.get(kind) ?? null, isHost: kind === "host", contents };
}

/** `base` is what errors count offsets from. A bundle has no size of its own, and ends with its last entry. */
function readBinaryBundle(bundle: Contents, base: number, budget: Budget): { container: Container; size: number } {
  let header = bundle.start(4096);
  const need = (at: number, size: number): void => {
    if (at + size > bundle.size) throw noRoom("bundle's header", base + at);
    if (at + size > header.length) header = bundle.start(2 * (at + size));
  };
  need(BUNDLE_MAGIC.length, 8);
  const count = readU64(header, BUNDLE_MAGIC.length);
  if (count * RECORD_SIZE > bundle.size) throw noRoom(`bundle's ${count} entries`, base + BUNDLE_MAGIC.length);
  budget.addEntries(count + 1, base);

  const entries: Entry[] = [];
  let [at, end] = [BUNDLE_MAGIC.length + 8, 0];
  while (entries.length < count) {
    need(at, RECORD_SIZE);
    const [offset, size, idSize] = [readU64(header, at), readU64(header, at + 8), readU64(header, at + 16)];
    if (idSize > MAX_ID_SIZE) throw formatError(`corrupt bundle: an ID of ${idSize} bytes`, base + at);
    need(at + RECORD_SIZE, idSize);
    const id = cString(header.subarray(at + RECORD_SIZE, at + RECORD_SIZE + idSize), 0, "utf8");
    if (offset + size > bundle.size) throw noRoom(`bundle entry ${id}`, base + at);
    entries.push(bundleEntry(id, bundle.part(offset, size)));
    at += RECORD_SIZE + idSize;
    end = Math.max(end, offset + size);
  }
  return { container: { format: "bundle", entries }, size: Math.max(at, end) };
}

export function startsTextBundle(start: Buffer): boolean {
  return /^(\xef\xbb\xbf)?\s*(#|;|\/\/) __CLANG_OFFLOAD_BUNDLE____START__ /.test(
    start.toString("latin1", 0, TEXT_BUNDLE_REACH),
  );
}

/** Text outside the markers belongs to no entry. */
export function readTextBundle(bundle: Contents, budget: Budget): Container {
  const range = bundle.open();
  const text = readRange(range);
  const entries: Entry[] = [];
  let comment = "";
  for (let at = text.indexOf(TEXT_START); at >= 0; at = text.indexOf(TEXT_START, at)) {
    budget.addEntries(1, range.offset + at);
    comment = text.toString("latin1", at - 1, at).replace("/", "//");
    const lineEnd = text.indexOf("\n", at);
    const end = lineEnd < 0 ? -1 : text.indexOf(`\n${comment}${TEXT_END}`, lineEnd + 1, "latin1");
    if (end < 0 || lineEnd - at > MAX_ID_SIZE)
      throw formatError("truncated or corrupt text bundle: no end for the entry", range.offset + at);
    // Where the file has been saved with CRLF, the marker's own line break has one too.
    const size = end - lineEnd - 1 - Number(text[lineEnd - 1] === 13 && text[end - 1] === 13);
    entries.push(
      bundleEntry(text.toString("utf8", at + TEXT_START.length, lineEnd).trim(), bundle.part(lineEnd + 1, size)),
    );
    at = end;
  }
  return { format: "text-bundle", entries, comment };
}

function readCompressedBundle(range: Range, budget: Budget): { container: Container; size: number } {
  const start = readAt(range, 0, 8, "compressed bundle's header");
  const [version, method] = [start.readUInt16LE(4), start.readUInt16LE(6)];
  const headerSize = COMPRESSED_HEADER_SIZES[version];
  if (!headerSize) throw formatError(`compressed bundle of unknown version ${version}`, range.offset);
  if (method > ZSTD_METHOD) throw formatError(`compressed bundle of unknown method ${method}`, range.offset);
  const header = readAt(range, 0, headerSize, "compressed bundle's header");
  const sizeAt = (index: number): number =>
    version === 3 ? readU64(header, 8 + 8 * index) : header.readUInt32LE(8 + 4 * index);
  const [totalSize, plainSize] = version === 1 ? [range.size, sizeAt(0)] : [sizeAt(0), sizeAt(1)];

  const stored = slice(range, headerSize, totalSize - headerSize, "compressed bundle");
  const bundle = new Compressed(method === ZSTD_METHOD ? "zstd" : "zlib", stored, plainSize, budget);
  const size = version === 1 ? headerSize + bundle.storedSize() : totalSize;
  const first = bundle.start(TEXT_BUNDLE_REACH);
  const container = inside("compressed bundle", range.offset, () => {
    if (identifyStart(first) === "bundle") return readBinaryBundle(bundle, 0, budget).container;
    if (startsTextBundle(first)) return readTextBundle(bundle, budget);
    throw formatError("there is no bundle");
  });
  return { container, size };
}

/** Binary and compressed bundles that stand end to end. One at a time, as each keeps what it has decompressed. */
export function* readBundles(range: Range, budget: Budget): Generator<Container> {
  for (let rest = skipZeros(range); rest.size > 0; ) {
    const format = identify(rest);
    if (format !== "bundle" && format !== "compressed-bundle")
      throw formatError("corrupt bundle: wrong magic number", rest.offset);
    const { container, size } =
      format === "bundle" ? readBinaryBundle(new Plain(rest), rest.offset, budget) : readCompressedBundle(rest, budget);
    yield container;
    rest = skipZeros(restOf(rest, size));
  }
}
