import { basename } from "node:path";
import { inFolder, isFile, realPathIfAny } from "../system/files.js";
import { splitOnce } from "../system/text.js";
import { type ProbeContext, probe } from "../toolchain/probe.js";
import { type LinkerOption, parseLinkerOptions } from "./linker-options.js";

/** Linkers differ in where they search and in which archive members they take. */
export type LinkerFlavour = "gnu" | "lld" | "mold";

/** The options that govern the inputs after them. */
export interface InputState {
  readonly isStatic: boolean;
  readonly isWholeArchive: boolean;
  readonly isAsNeeded: boolean;
  /** Between `--start-lib` and `--end-lib`, where objects count as archive members. */
  readonly isLazy: boolean;
  /** Inputs of one group are searched again and again. Empty outside any. */
  readonly group: string;
}

export interface NamedInput {
  readonly kind: "file" | "library" | "script";
  readonly name: string;
  readonly state: InputState;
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
    "as-needed": { isAsNeeded: true },
    "no-as-needed": { isAsNeeded: false },
    "end-lib": { isLazy: false, group: "" },
    "end-group": { group: "" },
  }),
] as [string, Partial<InputState>][]);

const INPUT_KINDS: ReadonlyMap<string, NamedInput["kind"]> = new Map([
  ["", "file"],
  ["library", "library"],
  ["script", "script"],
]);

/** `text` is a linker's file name, or what it says of its version. */
function flavourIn(text: string): LinkerFlavour | undefined {
  if (/mold/.test(text)) return "mold";
  if (/lld|nvlink/i.test(text)) return "lld";
  return /\.(bfd|gold)$|^GNU (ld|gold)/.test(text) ? "gnu" : undefined;
}

function flavourByName(linker: string, cwd: string): LinkerFlavour | undefined {
  return flavourIn(basename(realPathIfAny(inFolder(cwd, linker)) ?? linker));
}

/** A plain `ld` may be a copy of any linker or a script round one, and `mold -run` puts mold in the place of all. */
export async function withTrueFlavour(line: LinkerLine, context: ProbeContext): Promise<LinkerLine> {
  const linker = inFolder(context.cwd, line.linker);
  if (context.env.MOLD_PATH && context.env.LD_PRELOAD?.includes("mold-wrapper")) return { ...line, flavour: "mold" };
  if (flavourByName(line.linker, context.cwd) || !isFile(linker)) return line;
  const flavour = await probe(context, { argv: [linker, "--version"] }, ({ stdout }) => ({
    // The newer linkers all search as lld does, in both directions.
    value: flavourIn(splitOnce(stdout, "\n")[0]) ?? "lld",
  }));
  return { ...line, flavour };
}

export function parseLinkerLine(linker: string, args: readonly string[], cwd: string): LinkerLine {
  const options = parseLinkerOptions(args);
  const inputs: NamedInput[] = [];
  const pushed: InputState[] = [];
  let state: InputState = {
    isStatic: basename(linker).includes("nvlink"),
    isWholeArchive: false,
    isAsNeeded: false,
    isLazy: false,
    group: "",
  };
  let isRawData = false;
  for (const [index, { name, value }] of options.entries()) {
    const kind = INPUT_KINDS.get(name);
    if (kind) {
      if (value && !(isRawData && kind === "file")) inputs.push({ kind, name: value, state });
    } else if (name === "push-state") pushed.push(state);
    else if (name === "pop-state") state = { ...(pushed.pop() ?? state), isLazy: state.isLazy, group: state.group };
    else if (name === "start-group") state = { ...state, group: `${index}` };
    else if (name === "start-lib") state = { ...state, isLazy: true, group: state.group || `${index}` };
    else if (name === "format") isRawData = value === "binary";
    else state = { ...state, ...STATE_CHANGES.get(name) };
  }
  return { linker, flavour: flavourByName(linker, cwd) ?? "gnu", options, inputs };
}

export function valuesOf(line: Pick<LinkerLine, "options">, ...names: string[]): string[] {
  return line.options.filter(({ name }) => name !== "" && names.includes(name)).flatMap(({ value }) => value ?? []);
}

export function hasOption(line: Pick<LinkerLine, "options">, ...names: string[]): boolean {
  return line.options.some(({ name }) => names.includes(name));
}

export function outputOf(line: LinkerLine): string {
  return valuesOf(line, "output").at(-1) ?? "a.out";
}
