/** Turns the text of one partition into an object file. */

import { withFiles } from "../device/linker-command.js";
import { Workbench } from "../device/workbench.js";
import type { Workshop } from "../device/workshop.js";
import { rangeOf } from "../images/range.js";
import { readSymbols } from "../images/symbols.js";
import { asBuffer } from "../system/bytes.js";
import { required } from "../system/collections.js";
import { type CodeGenerator, type Generation, type Reply, type Step, withCodeGenerator } from "./code-generator.js";
import { findIndirectRootsInPool } from "./ir/pointers.js";
import type { CodeOptions } from "./options.js";
import { canonicalPtx } from "./ptx.js";
import type { Recipe } from "./recipe.js";

export interface CompiledObject {
  /** With placeholders for names. */
  readonly object: Uint8Array;
  /** The recipe's members that it needs from elsewhere, by position. */
  readonly needs: readonly number[];
  readonly warnings: string;
}

/** A partition that turns out to need the shared one gives no object, only the positions of the roots to blame. */
export type Compiled = CompiledObject | { readonly indirectRoots: readonly number[] };

export interface Compiler {
  readonly generation: Generation;
  readonly options: CodeOptions;
  readonly ptxas: readonly string[] | undefined;
  readonly shop: Workshop;
}

export type KeepStage = (extension: string, bytes: Uint8Array) => void;

/** Compiling such a function changes options in the target machine, which would reach the next module. */
const ALTERS_MACHINE = '-fp-math"="true"';

function assemble(
  ptx: Uint8Array,
  ptxas: readonly string[],
  shop: Workshop,
): Promise<{ object: Uint8Array; output: string }> {
  return Workbench.use(shop, async (bench) => {
    bench.write("partition.ptx", [ptx]);
    // Relative names, since ptxas records them.
    await bench.run(withFiles(ptxas, ["partition.ptx"], "partition.cubin"), bench.folder);
    return { object: bench.read("partition.cubin"), output: bench.output };
  });
}

async function generate(
  generator: CodeGenerator,
  text: Uint8Array,
  recipe: Recipe,
  { options, ptxas }: Compiler,
  keep: KeepStage | undefined,
): Promise<{ code: Uint8Array; warnings: string } | { indirectRoots: number[] }> {
  const { cpu, optimisationLevel, backEndLevel: level } = options;
  const features = options.features.join(",");
  const machine = asBuffer(text).includes(ALTERS_MACHINE)
    ? ""
    : JSON.stringify([recipe.prologue.split("\n", 3), cpu, features, level]);
  const hasCode = recipe.members.some(({ node, form }) => form !== "declaration" && node.entity.kind !== "variable");
  const emit: Step = { type: "emit", assembly: ptxas !== undefined };
  const replies: Reply[] = [];
  const run = async (...steps: Step[]): Promise<Uint8Array> => {
    replies.push(...(await Promise.all(steps.map((step) => generator.send(step)))));
    return required(replies.at(-1)?.data);
  };

  const optimise: Step[] = [
    { type: "load", text, machine, cpu, features, level },
    { type: "optimise", internalise: [], passes: hasCode ? `verify,lto<O${optimisationLevel}>` : "verify" },
    { type: "optimise", internalise: recipe.internalisedLate, passes: "elim-avail-extern,globaldce" },
  ];
  if (recipe.mayBeIndirect || keep) {
    const optimised = await run(...optimise.splice(0), { type: "print" });
    const roots = recipe.names.slice(0, recipe.plan.roots.length);
    const kernels = roots.filter((_, position) => recipe.plan.roots[position]?.entity.kind === "kernel");
    const indirectRoots = recipe.mayBeIndirect ? await findIndirectRootsInPool(optimised, roots, kernels) : [];
    if (indirectRoots.length > 0) {
      // NVIDIA's back end remembers a module by its address until it has emitted it, so an empty one is emitted.
      await run({ type: "optimise", internalise: [], passes: "internalize,globaldce" }, emit);
      return { indirectRoots };
    }
    keep?.("opt.ll", optimised);
  }
  const code = await run(...optimise, emit);
  const warnings = replies.flatMap((reply) => reply.warnings.split("\0").filter(Boolean));
  return { code, warnings: warnings.map((warning) => `warning: ${warning.trimEnd()}\n`).join("") };
}

export async function compilePartition(
  text: Uint8Array,
  recipe: Recipe,
  compiler: Compiler,
  keep: KeepStage | undefined,
): Promise<Compiled> {
  const { generation, ptxas, shop } = compiler;
  keep?.("ll", text);
  const generated = await withCodeGenerator(generation, shop, shop.settings.jobs, (generator) =>
    generate(generator, text, recipe, compiler, keep),
  );
  if ("indirectRoots" in generated) return generated;

  const ptx = ptxas && canonicalPtx(generated.code);
  if (ptx) keep?.("ptx", ptx);
  // A copy, as the reply is a view of a larger buffer.
  const { object, output } =
    ptxas && ptx ? await assemble(ptx, ptxas, shop) : { object: new Uint8Array(generated.code), output: "" };
  const undefinedNames = new Set(
    required(readSymbols(rangeOf(object))).flatMap(({ name, isDefined }) => (isDefined ? [] : name)),
  );
  const needs = recipe.names.flatMap((name, position) => (undefinedNames.has(name) ? position : []));
  return { object, needs, warnings: generated.warnings + output };
}
