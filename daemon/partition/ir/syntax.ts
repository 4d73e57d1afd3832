/**
 * The little of LLVM's textual IR that partitioning has to read. Only LLVM's own printer writes
 * what comes in: ASCII, one top-level item to a line, and local values as numbers. What is not
 * understood here is carried along as text, so no instruction, flag or attribute can be lost.
 */

import { NeedsWholeProgram } from "../../system/errors.js";

const NAME = String.raw`(?:"[^"]*"|[-\w$.]+)`;

/** A string, or a reference to a symbol, a named type, an attribute group or a metadata node. */
export const REFERENCE = new RegExp(String.raw`"[^"]*"|@${NAME}|%(?:"[^"]*"|[-a-zA-Z$._][-\w$.]*)|[#!]\d+`, "g");
export const SYMBOL = new RegExp(`@${NAME}`);
export const LEADING_NAME = new RegExp(`^[@%$!]${NAME}`);

export interface ModuleLines {
  sourceFile: string;
  /** The lines for the data layout and the triple. */
  target: string;
  /** By reference as written, such as `%struct.S`, `#3` or `!12`: what follows the `=`. */
  readonly definitions: Map<string, string>;
  readonly namedMetadata: Map<string, string[]>;
  /** Those whose copies the linker does not fold into one. */
  readonly unmergedComdats: Set<string>;
  /** Functions, variables and aliases, in order. */
  readonly globals: string[];
}

function addLine(line: string, module: ModuleLines): void {
  if (line.startsWith("@") || line.startsWith("declare ")) {
    module.globals.push(line);
  } else if (line.startsWith("!") || line.startsWith("attributes ")) {
    const equals = line.indexOf(" = ");
    const [name, value] = [line.slice(line[0] === "!" ? 0 : "attributes ".length, equals), line.slice(equals + 3)];
    if (/^[#!]\d/.test(name)) module.definitions.set(name, value);
    else module.namedMetadata.set(name.slice(1), value.match(/!\d+/g) ?? []);
  } else if (line.startsWith("%")) {
    if (/^%\d/.test(line)) throw new NeedsWholeProgram("it has a structure type with no name");
    const name = LEADING_NAME.exec(line)?.[0] ?? "";
    module.definitions.set(name, line.slice(name.length + 3));
  } else if (line.startsWith("$")) {
    if (line.endsWith(" nodeduplicate")) module.unmergedComdats.add(decodeName(LEADING_NAME.exec(line)?.[0] ?? ""));
  } else if (line.startsWith("target ")) {
    module.target += `${line}\n`;
  } else if (line.startsWith("source_filename ")) {
    module.sourceFile = line.slice(line.indexOf('"') + 1, -1);
  } else if (line.startsWith("module asm")) {
    throw new NeedsWholeProgram("it has module-level assembly, which may use any symbol");
  } else if (line !== "" && !line.startsWith(";")) {
    throw new NeedsWholeProgram(`its IR has a line that offlink does not know: ${line.slice(0, 40)}`);
  }
}

export function splitModule(text: string): ModuleLines {
  const module: ModuleLines = {
    sourceFile: "",
    target: "",
    definitions: new Map(),
    namedMetadata: new Map(),
    unmergedComdats: new Set(),
    globals: [],
  };
  for (let start = 0; start < text.length; ) {
    const isFunction = text.startsWith("define ", start);
    const found = isFunction ? text.indexOf("\n}\n", start) + 2 : text.indexOf("\n", start);
    const end = found < start ? text.length : found;
    if (isFunction) module.globals.push(text.slice(start, end));
    else addLine(text.slice(start, end), module);
    start = end + 1;
  }
  return module;
}

/** From `@name` or `@"na\22me"` to the bytes of the name, as Latin-1. A symbol with no name gives "". */
export function decodeName(reference: string): string {
  if (reference[1] !== '"') return /^.\d/.test(reference) ? "" : reference.slice(1);
  return reference
    .slice(2, -1)
    .replace(/\\(\\|[0-9A-F]{2})/g, (_, code: string) =>
      code === "\\" ? code : String.fromCharCode(Number.parseInt(code, 16)),
    );
}

export function encodeSymbol(name: string): string {
  if (/^[a-zA-Z$._][-\w$.]*$/.test(name)) return `@${name}`;
  return `@"${name.replace(/[^ !#-[\]-~]/g, (byte) => `\\${byte.charCodeAt(0).toString(16).padStart(2, "0")}`)}"`;
}

/** Where the bracket that opens at `start` closes, plus one. */
export function endOfBrackets(text: string, start: number): number {
  const brackets = /"[^"]*"|[[({<]|[\])}>]/g;
  brackets.lastIndex = start;
  for (let depth = 0, match = brackets.exec(text); match; match = brackets.exec(text)) {
    if ("[({<".includes(match[0])) depth++;
    else if (match[0].length === 1 && --depth === 0) return brackets.lastIndex;
  }
  return text.length;
}
