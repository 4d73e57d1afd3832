/** Links one target from partitions, compiling only those that the cache lacks. */

import type { RecompiledReport } from "../../client/report.js";
import { cacheKey } from "../cache/cache.js";
import { digestOfFile } from "../cache/file-digests.js";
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
import { findLibLlvm, identifyTool } from "../toolchain/tool-identity.js";
import { type Compiled, type Compiler, type KeepStage, taskOf } from "./compile.js";
import { type Equipment, type Executor, localExecutor } from "./executor.js";
import { FinalLink } from "./final-link.js";
import { finishObject } from "./finish-object.js";
import { mergeHeaders } from "./header.js";
import { renderPartition, renderPartitionInPool } from "./ir/render.js";
import { withLibraryMembers } from "./libraries.js";
import { ModuleLoader } from "./modules.js";
import { withRealNames } from "./names.js";
import { readCodeOptions } from "./options.js";
import { type NewPartitionSet, obtainPartitionSet, type Part } from "./partition-set.js";
import { type Partition, planPartitions } from "./plan.js";
import { type Program, type ProgramInput, resolveProgram } from "./program.js";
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
  const library = await findLibLlvm(shop.toolchain.clang, shop);
  if (!library) throw new NeedsWholeProgram(`${shop.toolchain.clang} has no shared libLLVM`);
  const { digest } = await digestOfFile(shop.cache, library);
  return {
    generation: { library, digest, llvmOptions: options.llvmOptions },
    options,
    ptxas: command.cuda?.ptxas,
    shop,
  };
}

function realName(name: string): string {
  return Buffer.from(name, "latin1").toString();
}

export class PartitionedLink {
  readonly recompiled: RecompiledPartition[] = [];
  downloadedCount = 0;
  private readonly loader: ModuleLoader;
  private readonly shop: Workshop;
  private readonly target: string;
  private inputs: readonly DeviceInput[];
  private hasLibraryMembers = false;
  private compilerKey = "";
  private equipment: Equipment = { ptxasIdentity: undefined, files: [] };

  constructor(
    group: DeviceGroup,
    private readonly command: DeviceCommand,
    private readonly compiler: Compiler,
    private readonly executor: Executor = localExecutor(compiler.shop.lane),
  ) {
    this.shop = compiler.shop;
    this.loader = new ModuleLoader(compiler.generation, this.shop);
    this.target = nameOf(group.target);
    this.inputs = group.inputs;
  }

  /** All but the last link, which is as far as work ahead goes. */
  async compileAll(dependencies: Dependencies): Promise<{ program: Program; partitions: Partition[] }> {
    const { shop, command, compiler, target } = this;
    const { options, ptxas, generation } = compiler;
    const ptxasIdentity = ptxas && (await identifyTool(required(ptxas[0]), shop));
    const assembler = ptxas && [ptxasIdentity, ptxas.slice(1), shop.env.PTXAS_FLAGS];
    // An option may name a file that shapes the code. The libraries' part is in the recipes.
    const libraries = new Set(
      dependencies.libraries.flatMap(({ fingerprints }) => fingerprints.map(({ path }) => path)),
    );
    const files = dependencies.files.filter(({ fingerprint }) => !libraries.has(fingerprint.path));
    const optionFiles = files.map(({ digest }) => digest);
    this.equipment = { ptxasIdentity, files };
    this.compilerKey = cacheKey("partitions", generation.digest, options, assembler, optionFiles);

    new FinalLink(this.inputs, command, dependencies, shop).prepare();
    const inputs = await shop.timeline.step("read modules", () => this.readInputs(), target);
    const program = resolveProgram(inputs, command.family);
    const plan = (): Promise<Partition[]> =>
      planPartitions(program, mergeHeaders(program.summaries), options.optimisationLevel > 0, (recipe) =>
        this.obtain(recipe),
      );
    return { program, partitions: await shop.timeline.step("compile partitions", plan, target) };
  }

  async run(dependencies: Dependencies): Promise<PartitionedImage> {
    const { shop, loader, target } = this;
    const identity = [shop.toolchain.major, dependencies.identity];
    const { parts, sharedKernels, isDownloaded } = await obtainPartitionSet(
      { inputs: await this.allInputs(), identity, loader, shop, target },
      async () => this.setOf(await this.compileAll(dependencies)),
    );
    if (isDownloaded) this.downloadedCount = parts.length;
    const finalLink = new FinalLink(this.inputs, this.command, dependencies, shop);
    const link = (): Promise<LinkedImage> => finalLink.run(parts.map((part) => this.finish(part)));
    const image = await shop.timeline.step("link partitions", link, target);
    const warnings = parts.map((part) => withRealNames(part.warnings, part.realNames)).join("");
    return { bytes: image.bytes, output: warnings + image.output, partitionCount: parts.length, sharedKernels };
  }

  private setOf({ program, partitions }: { program: Program; partitions: readonly Partition[] }): NewPartitionSet {
    const parts = partitions.map(({ recipe, compiled: { object, warnings } }) => ({
      ...{ object, warnings, realNames: recipe.realNames },
      hasStructors: recipe.plan.isShared && program.structors.length > 0,
      stem: this.shop.keep ? this.stemOf(recipe) : "",
    }));
    const shared = partitions.find(({ recipe }) => recipe.plan.isShared)?.recipe.plan.roots ?? [];
    const sharedKernels = shared.flatMap(({ entity }) => (entity.kind === "kernel" ? realName(entity.name) : []));
    return { set: { parts, sharedKernels }, compiledNames: () => partitions.flatMap(({ recipe }) => recipe.names) };
  }

  private async allInputs(): Promise<readonly DeviceInput[]> {
    if (!this.hasLibraryMembers) this.inputs = await withLibraryMembers(this.inputs, this.command, this.shop);
    this.hasLibraryMembers = true;
    return this.inputs;
  }

  private async readInputs(): Promise<ProgramInput[]> {
    return allInOrder(
      (await this.allInputs()).map(async (input): Promise<ProgramInput> => {
        const { label, format, digest, location } = input;
        if (format === "bitcode") return { label, summary: await this.loader.summaryOf(input) };
        if (format !== "object") throw new NeedsWholeProgram(`${label} holds neither bitcode nor an object file`);
        return { label, symbols: required(readSymbols(rangeOf(await readImageInPool({ digest, location })))) };
      }),
    );
  }

  private async obtain(recipe: Recipe): Promise<Compiled> {
    const { shared, keep } = this.shop;
    if (keep) return this.compile(recipe, (extension, bytes) => keep(`${this.stemOf(recipe)}.${extension}`, [bytes]));
    const key = digestOf(this.compilerKey + recipe.digest);
    const { value, isDownloaded } = await shared.obtain(key, () => this.compile(recipe, undefined));
    if (isDownloaded && "object" in value) this.downloadedCount++;
    return value;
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
    const { compiled, durationMs, node } = await this.executor.compile({
      ...{ keep, compiler: this.compiler, equipment: this.equipment },
      demand: { cost: size, memory: (50 << 20) + 50 * size },
      prepare: async () => taskOf(recipe, await render({ prologue, notes, slices, modules })),
    });
    const hasCode = plan.roots.some(({ entity }) => entity.kind === "kernel" || entity.kind === "function");
    if ("object" in compiled) {
      this.recompiled.push({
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
    this.shop.keep?.(`${stem}.${this.command.cuda ? "cubin" : "o"}`, pieces);
    return pieces;
  }
}
