/** Makes a stored object fit for one link. */

import { Packr } from "msgpackr/pack";
import { SectionType } from "../images/elf.js";
import { ElfEditor } from "../images/elf-editor.js";
import { alignUp, Chunks } from "../system/bytes.js";
import { withRealNames } from "./names.js";

const AMD_METADATA_NOTE = 32;
const NOTE_HEADER_SIZE = 12;
const DEFAULT_PRIORITY = 65535;

/** The smallest encoding of each map, as LLVM writes it. */
const metadataCodec = new Packr({ useRecords: false, variableMapSize: true });

function renameInMetadata(value: unknown, rename: (text: string) => string): unknown {
  if (typeof value === "string") return rename(value);
  if (Array.isArray(value)) return value.map((item) => renameInMetadata(item, rename));
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, renameInMetadata(item, rename)]));
}

/** AMD's runtime finds a kernel's arguments by name, in a msgpack document inside a note. */
function renameInNotes(notes: Buffer, rename: (text: string) => string): Uint8Array[] {
  const section = new Chunks();
  for (let rest = notes; rest.length > 0; ) {
    const start = NOTE_HEADER_SIZE + alignUp(rest.readUInt32LE(0), 4);
    const head = Buffer.from(rest.subarray(0, start));
    let body = rest.subarray(start, start + rest.readUInt32LE(4));
    rest = rest.subarray(start + alignUp(body.length, 4));
    if (head.readUInt32LE(8) === AMD_METADATA_NOTE)
      body = Buffer.from(metadataCodec.pack(renameInMetadata(metadataCodec.unpack(body), rename)));
    head.writeUInt32LE(body.length, 4);
    section.append([head, body]);
    section.append([], 4);
  }
  return section.pieces;
}

/**
 * LLVM's C API emits the old `.ctors` and `.dtors`, which a GPU's start-up kernel never walks. Their
 * entries and their priorities both run the other way from those of `.init_array` and `.fini_array`.
 */
function moderniseStructors(object: ElfEditor): void {
  for (const section of object.sections) {
    const [, letter, number] = /^\.([cd])tors(?:\.(\d+))?$/.exec(section.name) ?? [];
    if (!letter) continue;
    const priority = number === undefined ? "" : `.${DEFAULT_PRIORITY - Number(number)}`;
    object.renameSection(section, `${letter === "c" ? ".init_array" : ".fini_array"}${priority}`);
    object.setType(section, letter === "c" ? SectionType.initArray : SectionType.finiArray);
    object.reversePointers(section);
  }
}

const finished = new WeakMap<Uint8Array, { names: string; pieces: Uint8Array[] }>();

export function finishObject(bytes: Uint8Array, realNames: readonly string[], hasStructors: boolean): Uint8Array[] {
  if (realNames.length === 0 && !hasStructors) return [bytes];
  const names = realNames.join("\0");
  const last = finished.get(bytes);
  if (last?.names === names) return last.pieces;

  const object = new ElfEditor(bytes);
  object.renameSymbols((name) => withRealNames(name, realNames));
  const asUnicode = realNames.map((name) => Buffer.from(name, "latin1").toString());
  for (const section of object.sections) {
    const name = withRealNames(section.name, realNames);
    if (name !== section.name) object.renameSection(section, name);
    if (section.type === SectionType.note && section.name === ".note") {
      object.replaceContents(
        section,
        renameInNotes(object.contents(section), (text) => withRealNames(text, asUnicode)),
      );
    }
  }
  moderniseStructors(object);
  const pieces = object.finish();
  finished.set(bytes, { names, pieces });
  return pieces;
}
