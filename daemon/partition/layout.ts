/** All that can be planned before anything is compiled: where each root starts out, and the recipes of the first round. */

import { haveSameItems } from "../system/collections.js";
import { inSlice, mapInSlices } from "../system/slices.js";
import type { Family } from "../targets/target.js";
import { markRepeated } from "./contents.js";
import { Grouper } from "./grouping.js";
import { type Header, mergeHeaders } from "./header.js";
import { isSharedMemory, type Node, type Program, type ProgramInput, resolveProgram } from "./program.js";
import { type Recipe, writeRecipe } from "./recipe.js";
import { withUnchangedNodes } from "./unchanged.js";
import { withAllUsers } from "./users.js";

/** It is never changed, so several links may use one. */
export interface Layout {
  readonly program: Program;
  readonly header: Header;
  readonly grouper: Grouper;
  readonly sharedRoots: readonly Node[];
  readonly dataRoots: readonly Node[];
  /** For the kernels and exported functions that may stand alone. */
  readonly code: readonly Recipe[];
}

export interface LayoutSettings {
  readonly family: Family;
  readonly isOptimised: boolean;
}

function isCode({ entity }: Node): boolean {
  return entity.kind !== "variable" && entity.kind !== "debug-info";
}

/** The nodes from which one of `seeds` can be reached by way of nodes that pass `isLink`, and of no kernel. */
function callersOf(seeds: readonly Node[], program: Program, isLink: (node: Node) => boolean): Set<Node> {
  return withAllUsers(seeds, program.live.filter(isLink), ({ uses }) =>
    uses.filter(({ entity }) => entity.kind !== "kernel"),
  );
}

function findBoundCode(program: Program, isOptimised: boolean): Set<Node> {
  // Machine code and its callees may share a kernel's memory, so all who meet it must have one copy of that.
  const meetsMachineCode = (node: Node): boolean =>
    isCode(node) ? node.isDefinedByMachineCode : node.isExported && isSharedMemory(node, program.family);
  // Compiling such a kernel only to find that its pointers are still there would be a waste.
  const staysIndirect = (node: Node): boolean =>
    isCode(node) && node.isIndirect && (!isOptimised || node.entity.isNeverOptimised);
  // The optimiser makes direct calls from the entries of a constant table, such as a vtable.
  const mayBeFolded = (node: Node): boolean => isCode(node) || node.entity.isConstant;
  return new Set([
    ...callersOf(program.live.filter(meetsMachineCode), program, mayBeFolded),
    ...callersOf(program.live.filter(staysIndirect), program, isCode),
  ]);
}

async function layOut(
  inputs: readonly ProgramInput[],
  { family, isOptimised }: LayoutSettings,
  previous: Layout | undefined,
): Promise<Layout> {
  const program = await inSlice(() => {
    const resolved = resolveProgram(inputs, family);
    markRepeated(resolved);
    return previous ? withUnchangedNodes(resolved, previous.program) : resolved;
  });
  const header = mergeHeaders(program.summaries);
  const bound = findBoundCode(program, isOptimised);
  const [sharedRoots, dataRoots, free]: [Node[], Node[], Node[]] = [[], [], []];
  for (const root of program.roots) {
    if (root.isUsedByMachineCode || (isCode(root) && bound.has(root))) sharedRoots.push(root);
    else (isCode(root) ? free : dataRoots).push(root);
  }

  const grouper = previous?.grouper ?? new Grouper(family, isOptimised);
  const groups = await inSlice(() => grouper.group(free));
  const code = await mapInSlices(groups, (roots) => writeRecipe({ roots, isShared: false }, program, header));
  return { program, header, grouper, sharedRoots, dataRoots, code };
}

/** For each target and its settings. The next layout starts from it, and a link often finds its own made already. */
const latest = new Map<string, { facts: readonly unknown[]; layout: Promise<Layout> }>();

export function obtainLayout(
  target: string,
  inputs: readonly ProgramInput[],
  settings: LayoutSettings,
): Promise<Layout> {
  const key = JSON.stringify([target, settings]);
  // A summary stands for itself, as the cache gives one object for one module. Errors hold the labels.
  const facts = inputs.flatMap((input) => Object.values(input));
  const last = latest.get(key);
  if (last && haveSameItems(last.facts, facts)) return last.layout;
  const layout = Promise.resolve(last?.layout)
    .catch(() => undefined)
    .then((previous) => layOut(inputs, settings, previous));
  latest.set(key, { facts, layout });
  return layout;
}

export function forgetLayouts(): void {
  latest.clear();
}
