import { Chunks, totalSize } from "../system/bytes.js";
import { identify } from "./identify.js";
import { rangeOf } from "./range.js";
import { readSymbols } from "./symbols.js";

export interface ArchiveMember {
  readonly name: string;
  readonly contents: Uint8Array;
}

const MAGIC = "!<arch>\n";
const MAX_SHORT_NAME = 15;

/** Date, owner and group are zero, so that equal members give equal archives. */
function header(label: string, mode: string | undefined, size: number): Buffer {
  const attributes = mode === undefined ? "" : "0".padEnd(12) + "0".padEnd(6) + "0".padEnd(6) + mode;
  const paddedLabel = label + " ".repeat(16 - Buffer.byteLength(label));
  return Buffer.from(`${paddedLabel}${attributes.padEnd(32)}${String(size).padEnd(10)}\`\n`);
}

function evenSized(text: string, encoding: BufferEncoding, padding: string): Buffer {
  return Buffer.from(Buffer.byteLength(text, encoding) % 2 ? text + padding : text, encoding);
}

/** A GNU archive with a symbol index, laid out as llvm-ar does it. */
export function writeArchive(members: readonly ArchiveMember[]): Uint8Array[] {
  const body = new Chunks();
  const longNames = new Map<string, number>();
  let longNamesSize = 0;
  const labelOf = (name: string): string => {
    if (Buffer.byteLength(name) <= MAX_SHORT_NAME) return `${name}/`;
    if (!longNames.has(name)) {
      longNames.set(name, longNamesSize);
      longNamesSize += Buffer.byteLength(name) + 2;
    }
    return `/${longNames.get(name)}`;
  };
  const symbols = members.flatMap(({ name, contents }) => {
    const padding = Buffer.alloc(contents.length % 2, "\n");
    const offset = body.append([header(labelOf(name), "644", contents.length), contents, padding]);
    const defined = readSymbols(rangeOf(contents))?.filter(({ isDefined }) => isDefined) ?? [];
    return defined.map((symbol) => ({ name: symbol.name, offset }));
  });

  const nameTable = evenSized([...longNames.keys()].map((name) => `${name}/\n`).join(""), "utf8", "\n");
  const names = longNames.size > 0 ? [header("//", undefined, nameTable.length), nameTable] : [];
  if (!members.some(({ contents }) => ["elf", "bitcode"].includes(identify(rangeOf(contents)))))
    return [Buffer.from(MAGIC), ...names, ...body.pieces];

  const symbolNames = evenSized(symbols.map(({ name }) => `${name}\0`).join("") || "\0\0\0", "latin1", "\0");
  const offsets = Buffer.alloc(4 + 4 * symbols.length);
  const start = [
    Buffer.from(MAGIC),
    header("/", "0", offsets.length + symbolNames.length),
    offsets,
    symbolNames,
    ...names,
  ];
  const bodyOffset = start.reduce((size, piece) => size + piece.length, 0);
  offsets.writeUInt32BE(symbols.length);
  for (const [index, { offset }] of symbols.entries()) offsets.writeUInt32BE(bodyOffset + offset, 4 + 4 * index);
  return [...start, ...body.pieces];
}

/** For `--whole-archive`, under which no linker needs an index. The members are named by position. */
export function writeWholeArchive(members: readonly (readonly Uint8Array[])[]): Uint8Array[] {
  const archive = new Chunks();
  archive.append([Buffer.from(MAGIC)]);
  for (const [index, pieces] of members.entries()) {
    const size = totalSize(pieces);
    archive.append([header(`p${index}.o/`, "644", size), ...pieces]);
    archive.append([], 2);
  }
  return archive.pieces;
}
