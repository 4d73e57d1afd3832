/** Turns the texts of partitions into object files. */

import { withFiles } from "../device/linker-command.js";
import { type BenchContext, Workbench } from "../device/workbench.js";
import type { Workshop } from "../device/workshop.js";
import { rangeOf } from "../images/range.js";
import { readSymbols } from "../images/symbols.js";
import { asBuffer } from "../system/bytes.js";
import { allInOrder, required } from "../system/collections.js";
import { type CodeGenerator, type Generation, type Step, withCodeGenerator } from "./code-generator.js";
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
  /** The first lines of the text, and the module flags, which a target machine takes from its first module. */
  readonly target: readonly string[];
  readonly hasCode: boolean;
  readonly roots: readonly string[];
  readonly kernels: readonly string[];
}

export function taskOf(recipe: Recipe, text: Uint8Array): Task {
  const { names, internalisedLate, mayBeIndirect, prologue, notes, members, plan } = recipe;
  const roots = names.slice(0, plan.roots.length);
  return {
    ...{ text, names, internalisedLate, mayBeIndirect, roots },
    target: [
      ...prologue.split("\n", 3),
      ...notes.flatMap(([list, node]) => (list === "llvm.module.flags" ? node : [])),
    ],
    hasCode: members.some(({ node, form }) => form !== "declaration" && node.entity.kind !== "variable"),
    kernels: roots.filter((_, position) => plan.roots[position]?.entity.kind === "kernel"),
  };
}

export type KeepStage = (extension: string, bytes: Uint8Array) => void;

/** A target machine keeps such options, and the addresses of what that list holds, for the next module. */
const ALTERS_MACHINE = ['-fp-math"="true"', "@llvm.used = "];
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

type Generated = { code: Uint8Array; warnings: string } | { indirectRoots: number[] };

/** A task, and where its stages go under `--save-temps`. */
export type KeptTask = Task & { readonly keep?: KeepStage };

/** A step at a time for all the modules, which is faster, as its code stays in the processor's caches. */
function optimisingSteps(tasks: readonly Task[], options: CodeOptions): Step[] {
  const { cpu, optimisationLevel, backEndLevel: level } = options;
  const features = options.features.join(",");
  const machineOf = ({ text, target }: Task): string =>
    ALTERS_MACHINE.some((mark) => asBuffer(text).includes(mark)) ? "" : JSON.stringify([target, cpu, features, level]);
  const run = (module: number, passes: string, internalise: readonly string[] = []): Step => {
    return { type: "optimise", module, internalise, passes };
  };
  return [
    ...tasks.map((task): Step => ({ type: "load", text: task.text, machine: machineOf(task), cpu, features, level })),
    ...tasks.map((_, module) => run(module, "verify")),
    ...tasks.flatMap(({ hasCode }, module) => (hasCode ? run(module, `lto<O${optimisationLevel}>`) : [])),
    ...tasks.map(({ internalisedLate }, module) => run(module, "elim-avail-extern,globaldce", internalisedLate)),
  ];
}

function warningsOf({ roots, kernels }: Task, said: string): string {
  return said
    .split("\0")
    .filter((text) => text !== "" && !(roots.length > kernels.length && text.includes(LACKS_KERNEL)))
    .map((text) => `warning: ${text.trimEnd()}\n`)
    .join("");
}

async function generate(
  generator: CodeGenerator,
  tasks: readonly KeptTask[],
  { options, ptxas }: Compiler<CompileContext>,
): Promise<Generated[]> {
  const steps = optimisingSteps(tasks, options);
  const needsLook = tasks.some(({ mayBeIndirect, keep }) => mayBeIndirect || keep);
  const optimised = needsLook ? await generator.ask(steps.splice(0), { form: "ir", isLast: false }) : undefined;
  const indirect = await allInOrder(
    tasks.map(({ mayBeIndirect, roots, kernels }, module) =>
      // A copy, as the reply is a view of a larger buffer.
      mayBeIndirect
        ? findIndirectRootsInPool(new Uint8Array(required(optimised?.outputs[module])), roots, kernels)
        : [],
    ),
  );
  for (const [module, indirectRoots] of indirect.entries()) {
    // NVIDIA's back end remembers a module by its address until it has emitted it, so an empty one is emitted.
    if (indirectRoots.length > 0)
      steps.push({ type: "optimise", module, internalise: [], passes: "internalize,globaldce" });
    else tasks[module]?.keep?.("opt.ll", required(optimised?.outputs[module]));
  }
  const { outputs, warnings } = await generator.ask(steps, { form: ptxas ? "assembly" : "object", isLast: true });
  return tasks.map((task, module) => {
    const indirectRoots = required(indirect[module]);
    if (indirectRoots.length > 0) return { indirectRoots };
    const said = `${optimised?.warnings[module] ?? ""}${warnings[module]}`;
    return { code: new Uint8Array(required(outputs[module])), warnings: warningsOf(task, said) };
  });
}

async function finish(task: KeptTask, generated: Generated, compiler: Compiler<CompileContext>): Promise<Compiled> {
  if ("indirectRoots" in generated) return generated;
  const { ptxas, shop } = compiler;
  const ptx = ptxas && canonicalPtx(generated.code);
  if (ptx) task.keep?.("ptx", ptx);
  const { object, output } = ptxas && ptx ? await assemble(ptx, ptxas, shop) : { object: generated.code, output: "" };
  const undefinedNames = new Set(
    required(readSymbols(rangeOf(object))).flatMap(({ name, isDefined }) => (isDefined ? [] : name)),
  );
  const needs = task.names.flatMap((name, position) => (undefinedNames.has(name) ? position : []));
  return { object, needs, warnings: generated.warnings + output };
}

/** On one core. Each partition is compiled apart from the others, and gives the bytes that it would alone. */
export async function compilePartitions(
  tasks: readonly KeptTask[],
  compiler: Compiler<CompileContext>,
): Promise<Compiled[]> {
  const { generation, shop } = compiler;
  for (const { keep, text } of tasks) keep?.("ll", text);
  const generated = await withCodeGenerator(generation, shop, shop.settings.jobs, (generator) =>
    generate(generator, tasks, compiler),
  );
  const compiled: Compiled[] = [];
  for (const [index, task] of tasks.entries()) compiled.push(await finish(task, required(generated[index]), compiler));
  return compiled;
}
