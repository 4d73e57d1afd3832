/** Gets the summaries and templates of device modules, reading each module's bitcode only when it must. */

import { LRUCache } from "lru-cache";
import { cacheKey } from "../cache/cache.js";
import type { DeviceInput, Workshop } from "../device/workshop.js";
import { isQuickToRead, readImage, readImageInPool } from "../inputs/extract.js";
import { Batcher } from "../system/batcher.js";
import { allInOrder, required } from "../system/collections.js";
import { NeedsWholeProgram } from "../system/errors.js";
import { type Generation, type Step, withCodeGenerator } from "./code-generator.js";
import { type ModuleSummary, readModuleInPool } from "./ir/module.js";
import { type Outline, outlineModuleInPool } from "./ir/outline.js";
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

interface Reading {
  readonly input: DeviceInput;
  use(printed: Uint8Array): Promise<unknown>;
}

export function forgetModuleTexts(): void {
  recentTexts.clear();
}

/** The modules of one device link. It holds on to each text that it has needed, so that none is made twice. */
export class ModuleLoader {
  private readonly texts = new Map<string, ModuleText | Promise<ModuleText>>();
  /** What was printed for an outline, until it is read in full. */
  private readonly outlined = new Map<string, Uint8Array>();
  private readonly batcher: Batcher<Reading, unknown>;

  constructor(
    private readonly generation: Generation,
    private readonly shop: Workshop,
  ) {
    this.batcher = new Batcher(shop.lane, {
      maxSize: MAX_BATCH_SIZE,
      demandOf: (size) => ({ cost: READING_COST + size, memory: (50 << 20) + 60 * size }),
      run: (readings) => this.readTogether(readings),
    });
  }

  async summaryOf(input: DeviceInput): Promise<ModuleSummary> {
    return (
      await this.shop.cache.obtain(this.keyOf(input), this.shop.signal, async () => (await this.read(input)).summary)
    ).value;
  }

  async outlineOf(input: DeviceInput): Promise<Outline> {
    const outline = (printed: Uint8Array): Promise<Outline> => {
      this.outlined.set(input.digest, printed);
      return outlineModuleInPool(printed);
    };
    const key = cacheKey("outline", this.keyOf(input));
    return (await this.shop.cache.obtain(key, this.shop.signal, () => this.withPrinted(input, outline))).value;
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

  private read(input: DeviceInput): ReturnType<typeof readModuleInPool> {
    return this.withPrinted(input, async (printed) => {
      const module = await readModuleInPool(printed);
      this.texts.set(input.digest, module.text);
      recentTexts.set(this.keyOf(input), module.text);
      return module;
    });
  }

  private withPrinted<T>(input: DeviceInput, use: (printed: Uint8Array) => Promise<T>): Promise<T> {
    return this.batcher.add({ input, use }, input.location.size).catch((error) => {
      throw error instanceof NeedsWholeProgram ? new NeedsWholeProgram(`${input.label}: ${error.message}`) : error;
    }) as Promise<T>;
  }

  private async readTogether(readings: readonly Reading[]): Promise<unknown[]> {
    const known = readings.map(({ input }) => this.outlined.get(input.digest));
    for (const { input } of readings) this.outlined.delete(input.digest);
    const printed = await this.print(readings.flatMap(({ input }, index) => (known[index] ? [] : input)));
    return allInOrder(readings.map(({ use }, index) => use(known[index] ?? required(printed.shift()))));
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
    // Each would otherwise take the whole reply with it to the pool.
    return outputs.length > 1 ? outputs.map((output) => new Uint8Array(output)) : [...outputs];
  }
}
