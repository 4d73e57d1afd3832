/** Gets the summaries and templates of device modules, reading each module's bitcode only when it must. */

import { LRUCache } from "lru-cache";
import { cacheKey } from "../cache/cache.js";
import type { DeviceInput, Workshop } from "../device/workshop.js";
import { isQuickToRead, readImage, readImageInPool } from "../inputs/extract.js";
import { NeedsWholeProgram } from "../system/errors.js";
import { type Generation, withCodeGenerator } from "./code-generator.js";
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

export function forgetModuleTexts(): void {
  recentTexts.clear();
}

/** The modules of one device link. It holds on to each text that it has needed, so that none is made twice. */
export class ModuleLoader {
  private readonly texts = new Map<string, ModuleText | Promise<ModuleText>>();
  /** What was printed for an outline, until it is read in full. */
  private readonly outlined = new Map<string, Uint8Array>();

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

  private withPrinted<T>(
    { digest, location, label }: DeviceInput,
    work: (printed: Uint8Array) => Promise<T>,
  ): Promise<T> {
    const { shop, generation } = this;
    const print = async (): Promise<Uint8Array> => {
      const bitcode = await (isQuickToRead(location) ? readImage : readImageInPool)({ digest, location });
      const { data } = await withCodeGenerator(generation, shop, shop.settings.jobs, (generator) =>
        generator.ask([], { type: "read", bitcode }),
      );
      return data;
    };
    return shop.lane.run({ cost: READING_COST + location.size, memory: (50 << 20) + 60 * location.size }, async () => {
      try {
        const printed = this.outlined.get(digest) ?? (await print());
        this.outlined.delete(digest);
        return await work(printed);
      } catch (error) {
        throw error instanceof NeedsWholeProgram ? new NeedsWholeProgram(`${label}: ${error.message}`) : error;
      }
    });
  }
}
