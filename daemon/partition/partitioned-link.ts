/** Links one target from partitions, compiling only those that the cache lacks. */

import type { RecompiledReport } from "../../client/report.js";
import { cacheKey } from "../cache/cache.js";
import type { Dependencies } from "../device/dependencies.js";
import type { DeviceCommand } from "../device/linker-command.js";
import type { LinkedImage } from "../device/whole-program.js";
import type { DeviceGroup, DeviceInput, Workshop } from "../device/workshop.js";
import { rangeOf } from "../images/range.js";
import { readSymbols } from "../images/symbols.js";
import { readImageInPool } from "../inputs/extract.js";
import { digestOf } from "../system/bytes.js";
import { allInOrder, required } from "../system/collections.js";
import { NeedsWholeProgram } from "../system/errors.js";
import { nameOf } from "../targets/target.js";
import { identifyLibLlvm } from "../toolchain/tool-identity.js";
import { type Compiled, type Compiler, type KeepStage, taskOf } from "./compile.js";
import { demandOf, type Equipment, type Executor, equipmentOf } from "./executor.js";
import { FinalLink } from "./final-link.js";
import { finishObject } from "./finish-object.js";
import { renderPartition, renderPartitionInPool } from "./ir/render.js";
import { type Layout, obtainLayout } from "./layout.js";
import { readStaticLibraries, withLibraryMembers } from "./libraries.js";
import { ModuleLoader } from "./modules.js";
import { withRealNames } from "./names.js";
import { readCodeOptions } from "./options.js";
import { type NewPartitionSet, obtainPartitionSet, type Part } from "./partition-set.js";
import { type Partition, planPartitions } from "./plan.js";
import type { Program, ProgramInput } from "./program.js";
import type { Recipe } from "./recipe.js";

export interface RecompiledPartition extends Omit<RecompiledReport, "causes"> {
  /** The objects that it draws on. */
  readonly inputs: readonly string[];
}

export interface PartitionedImage extends LinkedImage {
  readonly partitionCount: number;
  /** The kernels that had to go together, since they use function pointers or meet machine code. */
  readonly sharedKernels: readonly string[];
}

/** In bytes of IR. Rendering less takes the event loop no longer than handing it to the pool would. */
const MAX_QUICK_SIZE = 64 << 10;

export async function findCompiler(command: DeviceCommand, shop: Workshop): Promise<Compiler> {
  const options = readCodeOptions(command, shop.toolchain);
  const libLlvm = await identifyLibLlvm(shop.toolchain.clang, shop);
  if (!libLlvm) throw new NeedsWholeProgram(`${shop.toolchain.clang} has no shared libLLVM`);
  return {
    generation: { ...libLlvm, llvmOptions: options.llvmOptions },
    options,
    ptxas: command.cuda?.ptxas,
    shop,
  };
}

function realName(name: string): string {
  return Buffer.from(name, "latin1").toString();
}

/** What a link has done so far, which counts also if it then fails or is stopped. */
export class Effort {
  readonly recompiled: RecompiledPartition[] = [];
  downloadedCount = 0;
}

export interface PartitionJob {
  readonly group: DeviceGroup;
  readonly command: DeviceCommand;
  readonly dependencies: Dependencies;
  readonly compiler: Compiler;
  readonly executor: Executor;
  readonly effort: Effort;
}

export class PartitionedLink {
  private readonly shop: Workshop;
  private readonly target: string;
  private readonly loader: ModuleLoader;
  private readonly finalLink: FinalLink;
  private readonly equipment: Equipment;
  private readonly compilerKey: string;

  private constructor(
    private readonly job: PartitionJob,
    private readonly inputs: readonly DeviceInput[],
  ) {
    const { group, command, dependencies, compiler } = job;
    const { shop, options, ptxas, generation } = compiler;
    this.shop = shop;
    this.target = nameOf(group.target);
    this.loader = new ModuleLoader(generation, shop);
    this.finalLink = new FinalLink(this.target, inputs, command, dependencies, shop);
    this.equipment = equipmentOf(dependencies);
    const assembler = ptxas && [this.equipment.ptxasIdentity, ptxas.slice(1), shop.env.PTXAS_FLAGS];
    const optionFiles = this.equipment.files.map(({ digest }) => digest);
    this.compilerKey = cacheKey("partitions", generation.digest, options, assembler, optionFiles);
  }

  static async open(job: PartitionJob): Promise<PartitionedLink> {
    return new PartitionedLink(job, await withLibraryMembers(job.group.inputs, job.command, job.compiler.shop));
  }

  /** Reads and plans for a link of the same inputs that is about to come, and compiles nothing. */
  async prepare(): Promise<void> {
    this.finalLink.prepare();
    const { code } = await this.findLayout();
    await Promise.all(code.map((recipe) => this.shop.cache.get(this.keyOf(recipe))));
  }

  /** All but the last link, which is as far as work ahead goes. */
  async compileAll(): Promise<NewPartitionSet> {
    const layout = await this.findLayout();
    const compile = (): Promise<Partition[]> => planPartitions(layout, (recipe) => this.obtain(recipe));
    return this.setOf(layout.program, await this.shop.timeline.step("compile partitions", compile, this.target));
  }

  async run(): Promise<PartitionedImage> {
    const { inputs, shop, loader, target, job } = this;
    const identity = [shop.toolchain.major, job.dependencies.identity];
    const lookup = { inputs, identity, loader, shop, target };
    this.finalLink.prepare();
    const { parts, sharedKernels, wanted, isDownloaded } = await obtainPartitionSet(lookup, () => this.compileAll());
    if (isDownloaded) job.effort.downloadedCount = parts.length;
    const link = (): Promise<LinkedImage> =>
      this.finalLink.run(
        parts.map((part) => this.finish(part)),
        wanted,
      );
    const image = await shop.timeline.step("link partitions", link, target);
    const warnings = parts.map((part) => withRealNames(part.warnings, part.realNames)).join("");
    return { bytes: image.bytes, output: warnings + image.output, partitionCount: parts.length, sharedKernels };
  }

  private setOf(program: Program, partitions: readonly Partition[]): NewPartitionSet {
    const parts = partitions.map(({ recipe, compiled: { object, warnings } }) => ({
      ...{ object, warnings, realNames: recipe.realNames },
      hasStructors: recipe.plan.isShared && program.structors.length > 0,
      stem: this.shop.keep ? this.stemOf(recipe) : "",
    }));
    const shared = partitions.find(({ recipe }) => recipe.plan.isShared)?.recipe.plan.roots ?? [];
    const sharedKernels = shared.flatMap(({ entity }) => (entity.kind === "kernel" ? realName(entity.name) : []));
    const set = { parts, sharedKernels, wanted: program.wanted.map(realName) };
    return { set, compiledNames: () => partitions.flatMap(({ recipe }) => recipe.names) };
  }

  private async findLayout(): Promise<Layout> {
    const { shop, target, job } = this;
    const inputs = await shop.timeline.step("read modules", () => this.readInputs(), target);
    const settings = { family: job.command.family, isOptimised: job.compiler.options.optimisationLevel > 0 };
    return shop.timeline.step("plan", () => obtainLayout(target, inputs, settings), target);
  }

  private async readInputs(): Promise<ProgramInput[]> {
    const { command, dependencies } = this.job;
    const libraries = readStaticLibraries(command.family === "host" ? dependencies.libraries : []);
    const own = allInOrder(
      this.inputs.map(async (input): Promise<ProgramInput> => {
        const { label, format, digest, location } = input;
        if (format === "bitcode") return { label, summary: await this.loader.summaryOf(input) };
        if (format !== "object") throw new NeedsWholeProgram(`${label} holds neither bitcode nor an object file`);
        return { label, symbols: required(readSymbols(rangeOf(await readImageInPool({ digest, location })))) };
      }),
    );
    return (await allInOrder([own, libraries])).flat();
  }

  private async obtain(recipe: Recipe): Promise<Compiled> {
    const { shared, keep } = this.shop;
    if (keep) return this.compile(recipe, (extension, bytes) => keep(`${this.stemOf(recipe)}.${extension}`, [bytes]));
    const { value, isDownloaded } = await shared.obtain(this.keyOf(recipe), () => this.compile(recipe, undefined));
    if (isDownloaded && "object" in value) this.job.effort.downloadedCount++;
    return value;
  }

  private keyOf({ digest }: Recipe): string {
    return digestOf(this.compilerKey + digest);
  }

  private stemOf({ digest, realNames }: Recipe): string {
    return `${this.target}.partition-${cacheKey("stem", digest, realNames).slice(0, 10)}`;
  }

  private async compile(recipe: Recipe, keep: KeepStage | undefined): Promise<Compiled> {
    const { prologue, notes, slices, plan, size } = recipe;
    const inputs = recipe.inputs.map((position) => required(this.inputs[position]));
    const modules = await allInOrder(inputs.map((input) => this.loader.textOf(input)));
    const isQuick = size < MAX_QUICK_SIZE && !recipe.hasDebugInfo;
    const render = isQuick ? renderPartition : renderPartitionInPool;
    const { compiled, durationMs, node } = await this.job.executor.compile({
      ...{ keep, compiler: this.job.compiler, equipment: this.equipment },
      demand: demandOf(size),
      prepare: async () => taskOf(recipe, await render({ prologue, notes, slices, modules })),
    });
    const hasCode = plan.roots.some(({ entity }) => entity.kind === "kernel" || entity.kind === "function");
    if ("object" in compiled) {
      this.job.effort.recompiled.push({
        kind: plan.isShared ? "shared" : hasCode ? "code" : "data",
        roots: plan.roots.flatMap(({ entity }) => realName(entity.name) || []),
        inputs: inputs.map(({ label }) => label),
        durationMs,
        node,
      });
    }
    return compiled;
  }

  private finish({ object, realNames, hasStructors, stem }: Part): Uint8Array[] {
    const pieces = finishObject(object, realNames, hasStructors);
    this.shop.keep?.(`${stem}.${this.job.command.cuda ? "cubin" : "o"}`, pieces);
    return pieces;
  }
}
