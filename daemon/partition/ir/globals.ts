/** Takes the line of a function, variable or alias apart. */

import { NeedsWholeProgram } from "../../system/errors.js";
import { decodeName, endOfBrackets, LEADING_NAME, SYMBOL } from "./syntax.js";
import { LINKAGE_MARK } from "./templates.js";

export interface Linkage {
  /** As in the IR, but empty for `external`. */
  readonly linkage: string;
  readonly visibility: string;
  readonly isDsoLocal: boolean;
}

export interface GlobalFacts extends Linkage {
  /** Its bytes as Latin-1. Empty for an unnamed local. */
  readonly name: string;
  readonly kind: "function" | "kernel" | "variable" | "alias" | "debug-info";
  readonly comdat: string;
  readonly unnamedAddress: "" | "local" | "global";
  /** These four are a variable's. */
  readonly isConstant: boolean;
  readonly addressSpace: number;
  readonly section: string;
  readonly alignment: number;
}

export interface Global {
  /** As the rest of the module refers to it. */
  readonly reference: string;
  readonly facts: GlobalFacts;
  /** With a mark in the place of the linkage, and no comdat. */
  readonly definition: string | undefined;
  readonly declaration: string;
  readonly attributeGroup: string | undefined;
}

const LINKAGE =
  /(?:(private|internal|available_externally|linkonce(?:_odr)?|weak(?:_odr)?|common|appending|extern_weak|external) )?(dso_local )?(?:(hidden|protected) )?/y;
const VARIABLE_HEAD =
  /^(?:thread_local\S* )?(?:(local_)?(unnamed_addr) )?(?:addrspace\((\d+)\) )?(externally_initialized )?(global|constant|alias|ifunc) /;
const STRING_OR_COMDAT = /"[^"]*"|,? comdat(?:\((\$(?:"[^"]*"|[^)]*))\))?(?=[ ,]|$)/g;
/** It locates inline assembly for diagnostics, and any edit moves it. */
const SOURCE_OFFSET = /, !srcloc !\d+/g;
const KERNEL_CONVENTION = /^(amdgpu|ptx)_kernel /;

function splitLinkage(text: string, start: number): Linkage & { rest: string; isDeclared: boolean } {
  LINKAGE.lastIndex = start;
  const [, linkage = "", dsoLocal, visibility = ""] = LINKAGE.exec(text) ?? [];
  const isDeclared = linkage === "external" || linkage === "extern_weak";
  return {
    linkage: linkage === "external" ? "" : linkage,
    visibility,
    isDsoLocal: Boolean(dsoLocal),
    rest: text.slice(LINKAGE.lastIndex),
    isDeclared,
  };
}

/** Symbols are resolved before any partition is made, which leaves comdats no work. */
function splitComdat(text: string, name: string): { comdat: string; rest: string } {
  let comdat = "";
  if (!text.includes(" comdat")) return { comdat, rest: text };
  const rest = text.replace(STRING_OR_COMDAT, (match, other: string | undefined) => {
    if (match.startsWith('"')) return match;
    comdat = other ? decodeName(other) : name;
    return "";
  });
  return { comdat, rest };
}

function parseFunction(text: string): Global {
  const isDefined = text.startsWith("define ");
  const headEnd = isDefined ? text.indexOf("\n") : text.length;
  // A declaration's metadata stands ahead of its linkage.
  const lead = /^\w+ (?:![\w.]+ !\d+ )*/.exec(text)?.[0] ?? "";
  const { rest: head, linkage, visibility, isDsoLocal } = splitLinkage(text.slice(0, headEnd), lead.length);
  const symbol = new RegExp(`${SYMBOL.source}(?=\\()`).exec(head);
  if (!symbol) throw new NeedsWholeProgram(`its IR has a function that offlink cannot read: ${head.slice(0, 40)}`);

  const name = decodeName(symbol[0]);
  const signature = head.slice(0, endOfBrackets(head, symbol.index + symbol[0].length));
  const { comdat, rest: tail } = splitComdat(head.slice(signature.length), name);
  const unnamed = /^ (local_)?unnamed_addr/.exec(tail);
  return {
    reference: symbol[0],
    facts: {
      ...{ name, kind: KERNEL_CONVENTION.test(head) ? "kernel" : "function", linkage, visibility, isDsoLocal, comdat },
      ...{
        unnamedAddress: unnamed ? (unnamed[1] ? "local" : "global") : "",
        isConstant: false,
        addressSpace: 0,
        section: "",
        alignment: 0,
      },
    },
    definition: isDefined
      ? `define ${LINKAGE_MARK}${signature}${tail}${text.slice(headEnd).replace(SOURCE_OFFSET, "")}`
      : undefined,
    declaration: isDefined
      ? `declare ${LINKAGE_MARK}${signature}`
      : `${lead.replace(/!dbg !\d+ /, "")}${LINKAGE_MARK}${head}`,
    attributeGroup: /#\d+/.exec(tail)?.[0],
  };
}

function endOfType(text: string, start: number): number {
  if ("[{<".includes(text.charAt(start))) return endOfBrackets(text, start);
  const simple = /%"[^"]*"|ptr addrspace\(\d+\)|[^ ,(]+/y;
  simple.lastIndex = start;
  simple.test(text);
  return text[simple.lastIndex] === "(" ? endOfBrackets(text, simple.lastIndex) : simple.lastIndex;
}

function parseVariable(text: string): Global {
  const reference = LEADING_NAME.exec(text)?.[0] ?? "";
  const name = decodeName(reference);
  const { rest: line, isDeclared, ...linkage } = splitLinkage(text, reference.length + " = ".length);
  const [head, local, unnamed, addressSpace = "0", isExternallyInitialised, keyword] = VARIABLE_HEAD.exec(line) ?? [];
  if (!head || keyword === "ifunc") throw new NeedsWholeProgram(`offlink does not partition a global such as ${name}`);

  const { comdat, rest } = splitComdat(line, name);
  const type = rest.slice(0, endOfType(rest, head.length));
  const withoutStrings = rest.slice(type.length).replace(/\bc"[^"]*"/g, "");
  const lead = `${reference} = ${LINKAGE_MARK}`;
  return {
    reference,
    facts: {
      ...{ name, kind: keyword === "alias" ? "alias" : "variable", ...linkage, comdat },
      unnamedAddress: unnamed ? (local ? "local" : "global") : "",
      // The host may write a variable that the device code only reads.
      isConstant: keyword === "constant" && !isExternallyInitialised,
      addressSpace: Number(addressSpace),
      section: /, section "([^"]*)"/.exec(withoutStrings)?.[1] ?? "",
      alignment: Number(/, align (\d+)/.exec(withoutStrings)?.[1] ?? 0),
    },
    definition: isDeclared ? undefined : lead + rest,
    declaration: lead + type + (withoutStrings.match(/, (code_model "\w+"|align \d+)/g) ?? []).join(""),
    attributeGroup: undefined,
  };
}

export function parseGlobal(text: string): Global {
  return text.startsWith("@") ? parseVariable(text) : parseFunction(text);
}
