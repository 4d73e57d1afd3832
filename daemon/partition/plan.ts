/**
 * Divides a program among partitions, in three rounds, since each depends on what the last one's
 * optimiser left: the kernels and exported functions, then the shared partition, then the data.
 */

import { allInOrder, required } from "../system/collections.js";
import { inSlice } from "../system/slices.js";
import type { Compiled, CompiledObject } from "./compile.js";
import { membersOf } from "./contents.js";
import { Grouper, inHashOrder } from "./grouping.js";
import type { Header } from "./header.js";
import { isSharedMemory, type Node, type Program } from "./program.js";
import { type Recipe, writeRecipe } from "./recipe.js";

export interface Partition {
  readonly recipe: Recipe;
  readonly compiled: CompiledObject;
}

export type Compile = (recipe: Recipe) => Promise<Compiled>;

function isCode({ entity }: Node): boolean {
  return entity.kind !== "variable" && entity.kind !== "debug-info";
}

/** The nodes from which one of `seeds` can be reached without passing through a variable or a kernel. */
function callersOf(seeds: readonly Node[], program: Program): Set<Node> {
  const callers = new Set(seeds);
  if (callers.size === 0) return callers;
  const users = new Map(program.live.map((node): [Node, Node[]] => [node, []]));
  for (const node of program.live.filter(isCode)) for (const used of node.uses) users.get(used)?.push(node);
  // The set grows on the way.
  for (const node of callers) {
    if (node.entity.kind !== "kernel") for (const user of required(users.get(node))) callers.add(user);
  }
  return callers;
}

class Planner {
  private readonly grouper: Grouper;
  private readonly sharedRoots = new Set<Node>();
  /** The variables that the image must define. Most others are folded away. */
  private readonly data = new Set<Node>();

  constructor(
    private readonly program: Program,
    private readonly header: Header,
    private readonly isOptimised: boolean,
    private readonly compile: Compile,
  ) {
    this.grouper = new Grouper(program, isOptimised);
  }

  async run(): Promise<Partition[]> {
    const { roots, live, family } = this.program;
    // Machine code and its callees may share a kernel's memory, so all who meet it must have one copy of that.
    const isBound = (node: Node): boolean =>
      isCode(node) ? node.isDefinedByMachineCode : node.isExported && isSharedMemory(node, family);
    // Compiling such a kernel only to find that its pointers are still there would be a waste.
    const staysIndirect = (node: Node): boolean =>
      isCode(node) && node.isIndirect && (!this.isOptimised || node.entity.isNeverOptimised);
    const bound = callersOf(
      live.filter((node) => isBound(node) || staysIndirect(node)),
      this.program,
    );
    const free: Node[] = [];
    for (const root of roots) {
      if (root.isUsedByMachineCode || (isCode(root) && bound.has(root))) this.sharedRoots.add(root);
      else if (isCode(root)) free.push(root);
      else this.data.add(root);
    }

    const groupsOfCode = await inSlice(() => this.grouper.group(free));
    const code = (await allInOrder(groupsOfCode.map((group) => this.compileCode(group)))).flat();
    this.noteNeeds(code);
    const shared = await this.compileShared();
    this.noteNeeds(shared);
    const plainData = [...this.data].filter((node) => !this.sharedRoots.has(node));
    // A program with no device code at all still gets an image.
    const groups = code.length + shared.length + plainData.length > 0 ? this.grouper.group(plainData) : [[]];
    const data = await allInOrder(groups.map((group) => this.compileAlone(group, false)));
    return [...code, ...shared, ...data];
  }

  private async compileAlone(roots: readonly Node[], isShared: boolean): Promise<Partition> {
    const recipe = writeRecipe({ roots, isShared }, this.program, this.header);
    return { recipe, compiled: (await this.compile(recipe)) as CompiledObject };
  }

  private async compileCode(roots: readonly Node[]): Promise<Partition[]> {
    const recipe = await inSlice(() => writeRecipe({ roots, isShared: false }, this.program, this.header));
    const compiled = await this.compile(recipe);
    if ("object" in compiled) return [{ recipe, compiled }];
    if (roots.length === 1) {
      this.sharedRoots.add(required(roots[0]));
      return [];
    }
    // Alone, a kernel may lose its pointers: the optimiser then knows the arguments of all that it calls.
    const alone = compiled.indirectRoots.map((position) => required(roots[position]));
    const groups = [roots.filter((root) => !alone.includes(root)), ...alone.map((root) => [root])];
    return (
      await allInOrder(groups.filter((group) => group.length > 0).map((group) => this.compileCode(group)))
    ).flat();
  }

  /** A kernel that calls through a pointer needs the registers and memory of any function whose address is about. */
  private async compileShared(): Promise<Partition[]> {
    for (const node of this.data) if (node.holdsFunction) this.sharedRoots.add(node);
    if (this.sharedRoots.size + this.program.structors.length === 0) return [];
    // In the program's order first, so that ties do not depend on which compile ended first.
    const roots = inHashOrder(this.program.live.filter((node) => this.sharedRoots.has(node)));
    return [await this.compileAlone(roots, true)];
  }

  private noteNeeds(partitions: readonly Partition[]): void {
    const need = (node: Node): void => {
      if (node.isDefined && node.entity.kind === "variable" && !node.kernel) this.data.add(node);
    };
    for (const { recipe, compiled } of partitions) {
      for (const position of compiled.needs) need(required(recipe.members[position]).node);
    }
    // A variable needs all that its initialiser points to. The set grows on the way.
    for (const root of this.data) {
      if (root.holdsFunction || root.uses.length <= 1) continue;
      for (const { node, form } of membersOf({ roots: [root], isShared: false }, this.program))
        if (form !== "copy") need(node);
    }
  }
}

export function planPartitions(
  program: Program,
  header: Header,
  isOptimised: boolean,
  compile: Compile,
): Promise<Partition[]> {
  return new Planner(program, header, isOptimised, compile).run();
}
