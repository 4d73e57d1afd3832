/** What a whole-program link would merge from every module, and so what every partition must have. */

import { digestOf } from "../system/bytes.js";
import { groupBy, required, unique } from "../system/collections.js";
import { NeedsWholeProgram } from "../system/errors.js";
import { compareText } from "../system/text.js";
import type { ModuleFlag } from "./ir/metadata.js";
import type { ModuleSummary } from "./ir/module.js";
import type { Blueprint } from "./ir/render.js";

export interface Header {
  readonly target: string;
  readonly notes: Blueprint["notes"];
  /** Only for partitions with debug information, so that building one file with -g recompiles no other. */
  readonly debugNotes: Blueprint["notes"];
  readonly digest: string;
}

const TAKES_MAXIMUM = 7;
const TAKES_MINIMUM = 8;
const DEBUG_FLAGS = ["Dwarf Version", "Debug Info Version", "debug-info-assignment-tracking", "frame-pointer"];
/** These say how the bitcode was packed for LTO. */
const PACKING_FLAGS = ["ThinLTO", "EnableSplitLTOUnit", "UnifiedLTO"];
/** LLVM's C API cannot pass these on to the back end. */
const UNHONOURED_FLAGS = ["Code Model", "Large Data Threshold"];

/** Of a constant such as `i32 5` or `i1 true`. */
function numberOf(value: string): number {
  const literal = value.split(" ")[1];
  return literal === "true" ? 1 : literal === "false" ? 0 : Number(literal);
}

function mergeFlag(name: string, flags: readonly ModuleFlag[], moduleCount: number): string {
  const { behaviour, value } = required(flags[0]);
  const write = (merged: string): string => `!{i32 ${behaviour}, !"${name}", ${merged}}`;
  if (UNHONOURED_FLAGS.includes(name)) throw new NeedsWholeProgram(`the code sets its own ${name.toLowerCase()}`);
  const numbers = unique(flags.map((flag) => numberOf(flag.value)));
  if (flags.every((flag) => flag.behaviour === behaviour)) {
    const type = value.split(" ")[0];
    if (behaviour === TAKES_MAXIMUM) return write(`${type} ${Math.max(...numbers)}`);
    if (behaviour === TAKES_MINIMUM) return write(`${type} ${flags.length < moduleCount ? 0 : Math.min(...numbers)}`);
    if (flags.every((flag) => flag.value === value)) return write(value);
  }
  throw new NeedsWholeProgram(`the inputs disagree on the module flag '${name}'`);
}

export function mergeHeaders(summaries: readonly ModuleSummary[]): Header {
  const [target = "", other] = unique(summaries.map((summary) => summary.target));
  if (other !== undefined) throw new NeedsWholeProgram("the inputs have different data layouts");
  const flags = [
    ...groupBy(
      summaries.flatMap((summary) => summary.flags),
      (flag) => flag.name,
    ),
  ]
    .filter(([name]) => !PACKING_FLAGS.includes(name))
    .sort(([a], [b]) => compareText(a, b));
  const flagNotes = (isDebug: boolean): Blueprint["notes"] =>
    flags.flatMap(([name, all]) =>
      DEBUG_FLAGS.includes(name) === isDebug
        ? [["llvm.module.flags", mergeFlag(name, all, summaries.length)] as const]
        : [],
    );
  const notes = new Map(summaries.flatMap((summary) => summary.notes).map((note) => [note.join(" "), note]));
  const sortedNotes = [...notes].sort(([a], [b]) => compareText(a, b)).map(([, note]) => note);
  const header = { target, notes: [...flagNotes(false), ...sortedNotes], debugNotes: flagNotes(true) };
  return { ...header, digest: digestOf(JSON.stringify(header)) };
}
