import { basename } from "node:path";
import { inFolder, realPathIfAny } from "../system/files.js";
import { type LinkerOption, parseLinkerOptions } from "./linker-options.js";

/** Linkers differ in where they search and in which archive members they take. */
export type LinkerFlavour = "gnu" | "lld" | "mold";

/** The options that govern the inputs after them. */
export interface InputState {
  readonly isStatic: boolean;
  readonly isWholeArchive: boolean;
  /** Between `--start-lib` and `--end-lib`, where objects count as archive members. */
  readonly isLazy: boolean;
  /** Inputs of one group are searched again and again. Empty outside any. */
  readonly group: string;
}

export interface NamedInput extends InputState {
  readonly kind: "file" | "library" | "script";
  readonly name: string;
}

/** What a linker's command line says about its inputs and outputs. */
export interface LinkerLine {
  readonly linker: string;
  readonly flavour: LinkerFlavour;
  readonly options: readonly LinkerOption[];
  readonly inputs: readonly NamedInput[];
}

const STATE_CHANGES: ReadonlyMap<string, Partial<InputState>> = new Map([
  ...["Bstatic", "static", "dn", "non_shared", "nmagic", "omagic", "n", "N", "relocatable"].map(
    (name) => [name, { isStatic: true }] as const,
  ),
  ...["Bdynamic", "dy", "call_shared"].map((name) => [name, { isStatic: false }] as const),
  ...Object.entries({
    "whole-archive": { isWholeArchive: true },
    "no-whole-archive": { isWholeArchive: false },
    "end-lib": { isLazy: false, group: "" },
    "end-group": { group: "" },
  }),
] as [string, Partial<InputState>][]);

const INPUT_KINDS: ReadonlyMap<string, NamedInput["kind"]> = new Map([
  ["", "file"],
  ["library", "library"],
  ["script", "script"],
]);

function flavourOf(linker: string, cwd: string): LinkerFlavour {
  const name = basename(realPathIfAny(inFolder(cwd, linker)) ?? linker);
  if (name.includes("mold")) return "mold";
  return /lld|nvlink/.test(name) ? "lld" : "gnu";
}

export function parseLinkerLine(linker: string, args: readonly string[], cwd: string): LinkerLine {
  const options = parseLinkerOptions(args);
  const inputs: NamedInput[] = [];
  const pushed: InputState[] = [];
  let state: InputState = { isStatic: linker.includes("nvlink"), isWholeArchive: false, isLazy: false, group: "" };
  let isRawData = false;
  for (const [index, { name, value }] of options.entries()) {
    const kind = INPUT_KINDS.get(name);
    if (kind) {
      if (value && !(isRawData && kind === "file")) inputs.push({ kind, name: value, ...state });
    } else if (name === "push-state") pushed.push(state);
    else if (name === "pop-state") state = { ...(pushed.pop() ?? state), isLazy: state.isLazy, group: state.group };
    else if (name === "start-group") state = { ...state, group: `${index}` };
    else if (name === "start-lib") state = { ...state, isLazy: true, group: state.group || `${index}` };
    else if (name === "format") isRawData = value === "binary";
    else state = { ...state, ...STATE_CHANGES.get(name) };
  }
  return { linker, flavour: flavourOf(linker, cwd), options, inputs };
}

export function valuesOf(line: Pick<LinkerLine, "options">, ...names: string[]): string[] {
  return line.options.flatMap(({ name, value }) => (value !== undefined && names.includes(name) ? value : []));
}

export function hasOption(line: Pick<LinkerLine, "options">, ...names: string[]): boolean {
  return line.options.some(({ name }) => names.includes(name));
}

export function outputOf(line: LinkerLine): string {
  return valuesOf(line, "output").at(-1) ?? "a.out";
}
