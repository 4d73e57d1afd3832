/** Gets the summaries and templates of device modules, reading each module's bitcode only when it must. */

import { LRUCache } from "lru-cache";
import { cacheKey } from "../cache/cache.js";
import type { DeviceInput, Workshop } from "../device/workshop.js";
import { isQuickToRead, readImage, readImageInPool } from "../inputs/extract.js";
import { Batcher } from "../system/batcher.js";
import { allInOrder, required } from "../system/collections.js";
import { NeedsWholeProgram } from "../system/errors.js";
import { pooled } from "../system/pool.js";
import type { Demand } from "../system/scheduler.js";
import { type Generation, type Step, withCodeGenerator } from "./code-generator.js";
import { type ModuleSummary, readModule } from "./ir/module.js";
import { moduleSource, type Outline, outlineOf } from "./ir/outline.js";
import type { ModuleText } from "./ir/templates.js";

/** Templates are several times the size of the bitcode and quickly made again, so they are never stored. */
const recentTexts = new LRUCache<string, ModuleText>({
  maxSize: 32 << 20,
  sizeCalculation: ({ bytes }) => bytes.length + 1000,
});

/** Reading comes before all compiling, which cannot be planned without it. */
const READING_COST = 2 ** 40;
/** In bytes of bitcode. */
const MAX_BATCH_SIZE = 256 << 10;

type Module = ReturnType<typeof readModule>;

/** Small batches all cost the same, and so go target by target. One target then plans while the next is read. */
function demandOf(size: number): Demand {
  return { cost: READING_COST + Math.max(size, MAX_BATCH_SIZE), memory: (50 << 20) + 60 * size };
}

function readModules(printed: readonly Uint8Array[]): Module[] {
  return printed.map(readModule);
}

function outlineModules(printed: readonly Uint8Array[]): Outline[] {
  return printed.map((text) => outlineOf(moduleSource(text)));
}

const readModulesInPool = pooled(import.meta.url, readModules);
const outlineModulesInPool = pooled(import.meta.url, outlineModules);

export function forgetModuleTexts(): void {
  recentTexts.clear();
}

/** The modules of one device link. It holds on to each text that it has needed, so that none is made twice. */
export class ModuleLoader {
  private readonly texts = new Map<string, ModuleText | Promise<ModuleText>>();
  /** What was printed for an outline, until it is read in full. */
  private readonly outlined = new Map<string, Uint8Array>();
  private readonly reader = this.inBatches((inputs) => this.readTogether(inputs));
  private readonly outliner = this.inBatches((inputs) => this.outlineTogether(inputs));

  constructor(
    private readonly generation: Generation,
    private readonly shop: Workshop,
  ) {}

  async summaryOf(input: DeviceInput): Promise<ModuleSummary> {
    return (
      await this.shop.cache.obtain(this.keyOf(input), this.shop.signal, async () => (await this.read(input)).summary)
    ).value;
  }

  async outlineOf(input: DeviceInput): Promise<Outline> {
    const key = cacheKey("outline", this.keyOf(input));
    return (await this.shop.cache.obtain(key, this.shop.signal, () => this.outliner(input))).value;
  }

  textOf(input: DeviceInput): ModuleText | Promise<ModuleText> {
    const text =
      this.texts.get(input.digest) ??
      recentTexts.get(this.keyOf(input)) ??
      this.read(input).then((module) => module.text);
    this.texts.set(input.digest, text);
    return text;
  }

  private keyOf(input: DeviceInput): string {
    return cacheKey("module", this.generation.digest, input.digest);
  }

  private async read(input: DeviceInput): Promise<Module> {
    const module = await this.reader(input);
    this.texts.set(input.digest, module.text);
    recentTexts.set(this.keyOf(input), module.text);
    return module;
  }

  private inBatches<T>(run: (inputs: readonly DeviceInput[]) => Promise<T[]>): (input: DeviceInput) => Promise<T> {
    let batcher: Batcher<DeviceInput, T> | undefined;
    return (input) => {
      batcher ??= new Batcher(this.shop.lane, { maxSize: MAX_BATCH_SIZE, demandOf, run });
      return batcher.add(input, input.location.size).catch((error) => {
        throw error instanceof NeedsWholeProgram ? new NeedsWholeProgram(`${input.label}: ${error.message}`) : error;
      });
    };
  }

  private async outlineTogether(inputs: readonly DeviceInput[]): Promise<Outline[]> {
    const printed = await this.print(inputs);
    for (const [index, { digest }] of inputs.entries()) this.outlined.set(digest, required(printed[index]));
    return outlineModulesInPool(printed);
  }

  private async readTogether(inputs: readonly DeviceInput[]): Promise<Module[]> {
    const known = inputs.map(({ digest }) => this.outlined.get(digest));
    for (const { digest } of inputs) this.outlined.delete(digest);
    const printed = await this.print(inputs.filter((_, index) => !known[index]));
    return readModulesInPool(known.map((text) => text ?? required(printed.shift())));
  }

  private async print(inputs: readonly DeviceInput[]): Promise<Uint8Array[]> {
    if (inputs.length === 0) return [];
    const { shop, generation } = this;
    const read = async ({ digest, location }: DeviceInput): Promise<Step> => ({
      type: "read",
      bitcode: await (isQuickToRead(location) ? readImage : readImageInPool)({ digest, location }),
    });
    const steps = await allInOrder(inputs.map(read));
    const { outputs } = await withCodeGenerator(generation, shop, shop.settings.jobs, (generator) =>
      generator.ask(steps, { form: "ir", isLast: true }),
    );
    return [...outputs];
  }
}
