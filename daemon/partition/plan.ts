/**
 * Divides a program among partitions, in three rounds, since each depends on what the last one's
 * optimiser left: the kernels and exported functions, then the shared partition, then the data.
 */

import { allInOrder, required } from "../system/collections.js";
import type { Compiled, CompiledObject } from "./compile.js";
import { membersOf } from "./contents.js";
import { inHashOrder } from "./grouping.js";
import type { Layout } from "./layout.js";
import type { Node } from "./program.js";
import { type Recipe, writeRecipe } from "./recipe.js";

export interface Partition {
  readonly recipe: Recipe;
  readonly compiled: CompiledObject;
}

export type Compile = (recipe: Recipe) => Promise<Compiled>;

class Planner {
  private readonly sharedRoots: Set<Node>;
  /** The variables that the image must define. Most others are folded away. */
  private readonly data: Set<Node>;

  constructor(
    private readonly layout: Layout,
    private readonly compile: Compile,
  ) {
    this.sharedRoots = new Set(layout.sharedRoots);
    this.data = new Set(layout.dataRoots);
  }

  async run(): Promise<Partition[]> {
    const code = await this.compileCode(this.layout.code);
    this.noteNeeds(code);
    const shared = await this.compileShared();
    this.noteNeeds(shared);
    const plainData = [...this.data].filter((node) => !this.sharedRoots.has(node));
    // A program with no device code at all still gets an image.
    const groups = code.length + shared.length + plainData.length > 0 ? this.layout.grouper.group(plainData) : [[]];
    const data = await allInOrder(groups.map((group) => this.compileAlone(group, false)));
    return [...code, ...shared, ...data];
  }

  private recipeOf(roots: readonly Node[], isShared: boolean): Recipe {
    return writeRecipe({ roots, isShared }, this.layout.program, this.layout.header);
  }

  private async compileAlone(roots: readonly Node[], isShared: boolean): Promise<Partition> {
    const recipe = this.recipeOf(roots, isShared);
    return { recipe, compiled: (await this.compile(recipe)) as CompiledObject };
  }

  private async compileCode(recipes: readonly Recipe[]): Promise<Partition[]> {
    const compileOne = async (recipe: Recipe): Promise<Partition | Partition[]> => {
      const compiled = await this.compile(recipe);
      return "object" in compiled ? { recipe, compiled } : this.split(recipe.plan.roots, compiled.indirectRoots);
    };
    return (await allInOrder(recipes.map(compileOne))).flat();
  }

  /** Alone, a kernel may lose its pointers: the optimiser then knows the arguments of all that it calls. */
  private async split(roots: readonly Node[], indirectRoots: readonly number[]): Promise<Partition[]> {
    if (roots.length === 1) {
      this.sharedRoots.add(required(roots[0]));
      return [];
    }
    const alone = indirectRoots.map((position) => required(roots[position]));
    const groups = [roots.filter((root) => !alone.includes(root)), ...alone.map((root) => [root])];
    return this.compileCode(groups.flatMap((group) => (group.length > 0 ? this.recipeOf(group, false) : [])));
  }

  /** A kernel that calls through a pointer needs the registers and memory of any function whose address is about. */
  private async compileShared(): Promise<Partition[]> {
    for (const node of this.data) if (node.holdsFunction) this.sharedRoots.add(node);
    if (this.sharedRoots.size + this.layout.program.structors.length === 0) return [];
    // In the program's order first, so that ties do not depend on which compile ended first.
    const roots = inHashOrder(this.layout.program.live.filter((node) => this.sharedRoots.has(node)));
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
      for (const { node, form } of membersOf({ roots: [root], isShared: false }, this.layout.program))
        if (form !== "copy") need(node);
    }
  }
}

export function planPartitions(layout: Layout, compile: Compile): Promise<Partition[]> {
  return new Planner(layout, compile).run();
}
