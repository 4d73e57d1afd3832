/** Turns the text of one partition into an object file. */

import { withFiles } from "../device/linker-command.js";
import { type BenchContext, Workbench } from "../device/workbench.js";
import type { Workshop } from "../device/workshop.js";
import { rangeOf } from "../images/range.js";
import { readSymbols } from "../images/symbols.js";
import { asBuffer } from "../system/bytes.js";
import { required } from "../system/collections.js";
import { type CodeGenerator, type Generation, type Question, type Step, withCodeGenerator } from "./code-generator.js";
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

/** All that compiling needs of a link, which a worker on another machine has too. */
export type CompileContext = BenchContext & Pick<Workshop, "settings">;

export interface Compiler<Shop = Workshop> {
  readonly generation: Generation;
  readonly options: CodeOptions;
  readonly ptxas: readonly string[] | undefined;
  readonly shop: Shop;
}

/** A partition as plain data, which can cross to another machine. */
export interface Task extends Pick<Recipe, "names" | "internalisedLate" | "mayBeIndirect"> {
  readonly text: Uint8Array;
  /** The first lines of the text. */
  readonly target: readonly string[];
  readonly hasCode: boolean;
  readonly roots: readonly string[];
  readonly kernels: readonly string[];
}

export function taskOf(recipe: Recipe, text: Uint8Array): Task {
  const { names, internalisedLate, mayBeIndirect, prologue, members, plan } = recipe;
  const roots = names.slice(0, plan.roots.length);
  return {
    ...{ text, names, internalisedLate, mayBeIndirect, roots },
    target: prologue.split("\n", 3),
    hasCode: members.some(({ node, form }) => form !== "declaration" && node.entity.kind !== "variable"),
    kernels: roots.filter((_, position) => plan.roots[position]?.entity.kind === "kernel"),
  };
}

export type KeepStage = (extension: string, bytes: Uint8Array) => void;

/** Compiling such a function changes options in the target machine, which would reach the next module. */
const ALTERS_MACHINE = '-fp-math"="true"';
/** AMD's back end says this of an exported function that is apart from its kernels, which call copies of their own. */
const LACKS_KERNEL = "local memory global used by non-kernel function";

function assemble(
  ptx: Uint8Array,
  ptxas: readonly string[],
  shop: BenchContext,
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
  { text, target, hasCode, internalisedLate, mayBeIndirect, roots, kernels }: Task,
  { options, ptxas }: Compiler<CompileContext>,
  keep: KeepStage | undefined,
): Promise<{ code: Uint8Array; warnings: string } | { indirectRoots: number[] }> {
  const { cpu, optimisationLevel, backEndLevel: level } = options;
  const features = options.features.join(",");
  const machine = asBuffer(text).includes(ALTERS_MACHINE) ? "" : JSON.stringify([target, cpu, features, level]);
  const emit: Question = { type: "emit", assembly: ptxas !== undefined };
  const warnings: string[] = [];
  const isNews = (text: string): boolean =>
    text !== "" && !(roots.length > kernels.length && text.includes(LACKS_KERNEL));
  const ask = async (steps: readonly Step[], question: Question): Promise<Uint8Array> => {
    const reply = await generator.ask(steps, question);
    warnings.push(...reply.warnings.split("\0").filter(isNews));
    return reply.data;
  };

  const optimise: Step[] = [
    { type: "load", text, machine, cpu, features, level },
    { type: "optimise", internalise: [], passes: hasCode ? `verify,lto<O${optimisationLevel}>` : "verify" },
    { type: "optimise", internalise: internalisedLate, passes: "elim-avail-extern,globaldce" },
  ];
  if (mayBeIndirect || keep) {
    const optimised = await ask(optimise.splice(0), { type: "print" });
    const indirectRoots = mayBeIndirect ? await findIndirectRootsInPool(optimised, roots, kernels) : [];
    if (indirectRoots.length > 0) {
      // NVIDIA's back end remembers a module by its address until it has emitted it, so an empty one is emitted.
      await ask([{ type: "optimise", internalise: [], passes: "internalize,globaldce" }], emit);
      return { indirectRoots };
    }
    keep?.("opt.ll", optimised);
  }
  const code = await ask(optimise, emit);
  return { code, warnings: warnings.map((warning) => `warning: ${warning.trimEnd()}\n`).join("") };
}

export async function compilePartition(
  task: Task,
  compiler: Compiler<CompileContext>,
  keep: KeepStage | undefined,
): Promise<Compiled> {
  const { generation, ptxas, shop } = compiler;
  keep?.("ll", task.text);
  const generated = await withCodeGenerator(generation, shop, shop.settings.jobs, (generator) =>
    generate(generator, task, compiler, keep),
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
  const needs = task.names.flatMap((name, position) => (undefinedNames.has(name) ? position : []));
  return { object, needs, warnings: generated.warnings + output };
}
