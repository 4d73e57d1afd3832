/** A partition in full, short of its text: what it holds, under which names, and its digest. */

import { digestOf } from "../system/bytes.js";
import { getOrCreate, groupBy, haveSameItems, required } from "../system/collections.js";
import { type Member, membersOf, type PartitionPlan } from "./contents.js";
import type { Header } from "./header.js";
import { isLocal } from "./ir/module.js";
import type { Blueprint, Slice } from "./ir/render.js";
import { encodeSymbol } from "./ir/syntax.js";
import type { Template } from "./ir/templates.js";
import { placeholder, promotedName, withoutSerialNumber } from "./names.js";
import { mayYieldToLibrary, type Node, type Program } from "./program.js";

export interface Recipe extends Omit<Blueprint, "modules"> {
  readonly plan: PartitionPlan;
  /** In the order of `slices`. */
  readonly members: readonly Member[];
  readonly names: readonly string[];
  /** What each placeholder stands for. */
  readonly realNames: readonly string[];
  /** The program's inputs that it draws on, in the order that `slices` counts them. */
  readonly inputs: readonly number[];
  /** Copies that stay external while the optimiser runs, as they would in a whole program, and no longer. */
  readonly internalisedLate: readonly string[];
  /** It must be inspected after optimisation. */
  readonly mayBeIndirect: boolean;
  /** Of its text, less any debug information. */
  readonly size: number;
  readonly hasDebugInfo: boolean;
  /** Equal digests mean equal text. */
  readonly digest: string;
}

/** What LTO calls its module. NVIDIA's back end makes the names of constructors from it. */
const SOURCE_NAME = "ld-temp.o";

function templateOf({ node, form }: Member): Template {
  return required(form === "declaration" ? node.entity.declaration : node.entity.definition);
}

function isInternalisedLate({ node, form }: Member): boolean {
  return form === "copy" && node.entity.kind === "function" && node.isExported && /^[ -~]+$/.test(node.entity.name);
}

function linkageOf(member: Member, { family }: Program): string {
  const { node, form } = member;
  const { linkage, visibility, isDsoLocal, kind } = node.entity;
  if (form === "copy" && !isInternalisedLate(member)) return linkage === "private" ? linkage : "internal";
  // What only partitions share is hidden from the host.
  const isOurs = node.isDefined && !node.isExported;
  const scope =
    isOurs || (node.isDefined && node.isHidden) ? "hidden" : `${isDsoLocal ? "dso_local " : ""}${visibility}`;
  if (form === "known") return `available_externally ${scope}`;
  if (form === "declaration")
    return `${linkage === "extern_weak" ? linkage : kind === "variable" ? "external" : ""} ${scope}`;
  // The optimiser would drop a linkonce definition that nothing here uses.
  return `${isOurs && !mayYieldToLibrary(node.entity, family) ? "" : linkage.replace("linkonce", "weak")} ${scope}`;
}

/** Each module has its own declaration of what none defines, and the partition needs one. */
function mergeDeclarations(all: readonly Member[]): { members: Member[]; positions: Map<Node, number> } {
  const members: Member[] = [];
  const positions = new Map<Node, number>();
  const undefinedNames = new Map<string, number>();
  for (const member of all) {
    const { node } = member;
    const position = node.isDefined
      ? members.length
      : getOrCreate(undefinedNames, node.entity.name, () => members.length);
    if ((members[position]?.node.entity.linkage ?? "extern_weak") === "extern_weak") members[position] = member;
    positions.set(node, position);
  }
  return { members, positions };
}

function chooseNames(members: readonly Member[]): { names: string[]; realNames: string[] } {
  const realNames: string[] = [];
  // Debug information repeats names where they cannot be replaced, and changes with any edit to its file anyway.
  const isNamedForGood = members.some((member) => templateOf(member).hasDebugInfo);
  const standIn = (name: string): string => (isNamedForGood ? name : placeholder(realNames.push(name) - 1));
  const fixed = members.map(({ node, form }) => {
    const { name, kind } = node.entity;
    if (kind === "debug-info") return "debug-info";
    if (isLocal(node.entity) && form !== "copy") return standIn(promotedName(name, node.input, node.index));
    if (node.entity.hasUnstableName) return standIn(name);
    return isLocal(node.entity) ? undefined : name;
  });
  const taken = new Set(fixed);
  const counts = new Map<string, number>();
  const names = members.map(({ node }, position) => {
    let name = fixed[position];
    if (name !== undefined) return name;
    const base = withoutSerialNumber(node.entity.name) || "unnamed";
    for (name = base; taken.has(name); name = `${base}.${counts.get(base)}`)
      counts.set(base, (counts.get(base) ?? 0) + 1);
    taken.add(name);
    return name;
  });
  return { names, realNames };
}

function castOf(symbol: string, from: number, to: number): string {
  return `addrspacecast (ptr addrspace(${from}) ${symbol} to ptr${to === 0 ? "" : ` addrspace(${to})`})`;
}

function arrayLine(name: string, type: string, items: readonly string[], suffix = ""): string {
  return `@${name} = appending global [${items.length} x ${type}] [${items.map((item) => `${type} ${item}`).join(", ")}]${suffix}\n`;
}

/** The partition's share of `llvm.used` and of the constructor and destructor lists. */
function specialLists(
  members: readonly Member[],
  symbolOf: (node: Node) => string,
  structors: Program["structors"],
): string {
  const pointerTo = (node: Node): string => {
    const space = node.entity.addressSpace;
    return space === 0 ? symbolOf(node) : castOf(symbolOf(node), space, 0);
  };
  const kept = members.flatMap(({ node, form }) => (form === "definition" && node.entity.keptBy ? node : []));
  return [
    ...[...groupBy(kept, (node) => node.entity.keptBy)].map(([list, nodes]) =>
      arrayLine(list, "ptr", nodes.map(pointerTo), ', section "llvm.metadata"'),
    ),
    ...[...groupBy(structors, ({ list }) => list)].map(([list, entries]) =>
      arrayLine(
        list,
        "{ i32, ptr, ptr }",
        entries.map(({ priority, node }) => `{ i32 ${priority}, ptr ${symbolOf(node)}, ptr null }`),
      ),
    ),
  ].join("");
}

function composeRecipe(plan: PartitionPlan, program: Program, header: Header): Recipe {
  const { members, positions } = mergeDeclarations(membersOf(plan, program));
  const { names, realNames } = chooseNames(members);
  const inputs = new Map<number, number>();
  const debugInputs = new Map<number, number>();
  let [size, material] = [0, ""];

  // Clang puts a `const __device__` variable in constant memory, but declares it in global memory in other files.
  const mention = (user: Node, used: Node, at: number): number | string => {
    const position = required(positions.get(used));
    const actual = required(members[position]).node.entity.addressSpace;
    const assumed = user.summary.entities[user.entity.definition?.symbols[at] ?? -1]?.addressSpace ?? actual;
    return assumed === actual ? position : castOf(encodeSymbol(required(names[position])), actual, assumed);
  };

  const slices = members.map((member, position): Slice => {
    const { node, form } = member;
    const template = templateOf(member);
    const symbols = form === "declaration" ? [position] : node.uses.map((used, at) => mention(node, used, at));
    const slice = {
      module: getOrCreate(inputs, node.input, () => inputs.size),
      slot: template.slot,
      linkage: linkageOf(member, program),
      name: encodeSymbol(required(names[position])),
      symbols,
    };
    // Slices of one input share its debug metadata.
    const debugInput = template.hasDebugInfo ? getOrCreate(debugInputs, node.input, () => debugInputs.size) : "";
    material += `${template.digest} ${debugInput} ${slice.linkage} ${slice.name} ${symbols}\n`;
    size += template.size;
    return slice;
  });

  const symbolOf = (node: Node): string => required(slices[required(positions.get(node))]).name;
  const prologue = `source_filename = "${SOURCE_NAME}"\n${header.target}${specialLists(members, symbolOf, plan.isShared ? program.structors : [])}`;
  const notes = debugInputs.size > 0 ? [...header.notes, ...header.debugNotes] : header.notes;
  const internalisedLate = names.filter((_, position) => isInternalisedLate(required(members[position])));
  const mayBeIndirect = !plan.isShared && members.some(({ node, form }) => form !== "declaration" && node.isIndirect);
  const digest = digestOf(
    JSON.stringify([prologue, notes, internalisedLate, mayBeIndirect && plan.roots.length]) + material,
  );
  return {
    plan,
    members,
    names,
    realNames,
    inputs: [...inputs.keys()],
    prologue,
    notes,
    slices,
    internalisedLate,
    mayBeIndirect,
    size,
    hasDebugInfo: debugInputs.size > 0,
    digest,
  };
}

/** By first root. A relink asks again for nearly all the recipes of the last link. */
const lastRecipes = new WeakMap<Node, { headerDigest: string; recipe: Recipe }>();

export function writeRecipe(plan: PartitionPlan, program: Program, header: Header): Recipe {
  const [first] = plan.roots;
  if (!first || plan.isShared) return composeRecipe(plan, program, header);
  const last = lastRecipes.get(first);
  if (last?.headerDigest === header.digest && haveSameItems(last.recipe.plan.roots, plan.roots)) return last.recipe;
  const recipe = composeRecipe(plan, program, header);
  lastRecipes.set(first, { headerDigest: header.digest, recipe });
  return recipe;
}
