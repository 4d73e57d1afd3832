/** Recognises a HIP or CUDA module that was compiled in another folder, without parsing it. */

import { asBuffer, digestOf } from "../../system/bytes.js";
import { getOrCreate } from "../../system/collections.js";
import { NeedsWholeProgram } from "../../system/errors.js";
import { UNIT_ID, UNIT_ID_MARK } from "../names.js";

export interface Outline {
  /** Equal for texts that differ only in their source file's folder, and in the unit IDs in the names of their symbols and comdats. */
  readonly digest: string;
  /** In the order of their first use. */
  readonly unitIds: readonly string[];
}

/** JavaScript's strings end at 512 MB, and templates are made of several copies. */
const MAX_TEXT_SIZE = 400 << 20;
/** Anything shorter is no hash, and might be part of another name by chance. */
export const MIN_UNIT_ID_LENGTH = 12;

export function moduleSource(text: Uint8Array): string {
  if (text.length > MAX_TEXT_SIZE) throw new NeedsWholeProgram(`its IR is larger than ${MAX_TEXT_SIZE >> 20} MB`);
  return asBuffer(text).toString("latin1");
}

export function outlineOf(source: string): Outline {
  const numbers = new Map<string, number>();
  const numberOf = (id: string): string =>
    id.length < MIN_UNIT_ID_LENGTH ? id : `\0${getOrCreate(numbers, id, () => numbers.size)}`;
  // An ID in a string is data, and stays. That makes the module unlike any other, as it is.
  const inToken = (token: string): string =>
    token[0] === '"' ? token : token.charAt(0) + token.slice(1).replace(UNIT_ID, numberOf);

  const pieces: string[] = [];
  const marks = new RegExp(`^source_filename = |${UNIT_ID_MARK}`, "gm");
  let end = 0;
  for (let mark = marks.exec(source); mark; mark = marks.exec(source)) {
    const start = source.lastIndexOf("\n", mark.index) + 1;
    pieces.push(source.slice(end, start));
    end = marks.lastIndex = source.indexOf("\n", mark.index) + 1 || source.length;
    const line = source.slice(start, end);
    pieces.push(
      line.startsWith("source_filename")
        ? line.replace(/"(.*\/)?/, '"')
        : line.replace(/"[^"]*"|[@$][-\w$.]+/g, inToken),
    );
  }
  return { digest: digestOf(pieces.join("") + source.slice(end)), unitIds: [...numbers.keys()] };
}
