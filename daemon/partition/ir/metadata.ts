/** A module's named metadata: what concerns the whole program, and what belongs to one global. */

import { getOrCreate, required } from "../../system/collections.js";
import { NeedsWholeProgram } from "../../system/errors.js";
import { type ModuleLines, REFERENCE, SYMBOL } from "./syntax.js";
import { type ListEntry, UNIT_LISTS } from "./templates.js";

export interface ModuleFlag {
  readonly behaviour: number;
  readonly name: string;
  readonly value: string;
}

export interface NamedMetadata {
  readonly flags: ModuleFlag[];
  /** Such as the compiler's name, with each node written out in full. */
  readonly notes: [list: string, node: string][];
  /** By the reference of the global that they describe. */
  readonly entries: Map<string, ListEntry[]>;
  /** What the compile units hold that no global owns: enumerations, using-declarations, folded constants. */
  readonly unownedDebugEntries: ListEntry[];
}

/** Only the compiler's front end reads these, and they hold the source file's inode. */
const FRONT_END_LISTS = ["omp_offload.info", "llvm.offloading.symbols"];
const MAX_DEPTH = 16;

function writeOut(node: string, module: ModuleLines, depth = 0): string {
  const text = required(module.definitions.get(node));
  if (depth > MAX_DEPTH || !text.startsWith("!{"))
    throw new NeedsWholeProgram("it has module-level metadata that offlink cannot copy");
  return text.replace(REFERENCE, (reference) =>
    reference[0] === "!" ? writeOut(reference, module, depth + 1) : reference,
  );
}

function readFlag(node: string, module: ModuleLines): ModuleFlag[] {
  // Call counts from a profile name functions, and only serve to order sections.
  if (module.definitions.get(node)?.includes('!"CG Profile"')) return [];
  const [, behaviour, name = "", value = ""] = /^!\{i32 (\d+), !"([^"]*)", (.*)\}$/.exec(writeOut(node, module)) ?? [];
  return [{ behaviour: Number(behaviour), name, value }];
}

function readUnit(unit: string, module: ModuleLines, owners: ReadonlyMap<string, string>, result: NamedMetadata): void {
  for (const list of UNIT_LISTS) {
    const tuple = new RegExp(`, ${list}: (!\\d+)`).exec(required(module.definitions.get(unit)))?.[1];
    for (const node of module.definitions.get(tuple ?? "")?.match(/!\d+/g) ?? []) {
      const owner = owners.get(node);
      (owner ? getOrCreate(result.entries, owner, () => []) : result.unownedDebugEntries).push({ list, unit, node });
    }
  }
}

/** `debugOwners` gives, for a variable's debug node, the variable. */
export function readNamedMetadata(module: ModuleLines, debugOwners: ReadonlyMap<string, string>): NamedMetadata {
  const result: NamedMetadata = { flags: [], notes: [], entries: new Map(), unownedDebugEntries: [] };
  for (const [list, nodes] of module.namedMetadata) {
    if (FRONT_END_LISTS.includes(list)) continue;
    if (list === "llvm.printf.fmts")
      throw new NeedsWholeProgram("it uses buffered printf, whose formats are numbered across the image");
    for (const node of nodes) {
      const subject = SYMBOL.exec(required(module.definitions.get(node)).replace(/!"[^"]*"/g, ""))?.[0];
      if (list === "llvm.module.flags") result.flags.push(...readFlag(node, module));
      else if (list === "llvm.dbg.cu") readUnit(node, module, debugOwners, result);
      else if (subject) getOrCreate(result.entries, subject, () => []).push({ list, node });
      // An annotation whose function is gone crashes LLVM 19's OpenMP pass.
      else if (list !== "nvvm.annotations") result.notes.push([list, writeOut(node, module)]);
    }
  }
  return result;
}
