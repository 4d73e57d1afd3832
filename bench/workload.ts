/** A generated program in a sandbox, with the edits and the links that the suites time. */

import { rmSync } from "node:fs";
import { availableParallelism } from "node:os";
import type { Major } from "../scripts/toolchains.js";
import { hipImages, openMpImages } from "../test/support/images.js";
import { gpuOpenMp, hip, type Language } from "../test/support/languages.js";
import { regressions, resourcesOf } from "../test/support/resources.js";
import { BINDIR, type RunOptions, Sandbox, type Words } from "../test/support/sandbox.js";
import { type Results, time, timeWith } from "./measure.js";
import { generateClient, generateProgram, HOST_EDIT_MARK, kernelEditMark, type Shape } from "./programs.js";

export const CORES = availableParallelism();

export const AMD_ARCHS = "gfx90a,gfx1100";
export const LARGE_HIP: Shape = { language: "hip", files: 60, kernelsPerFile: 16, seed: 1 };

/** Only LLVM 19 comes with the OpenMP device runtime. */
const MAJORS: Readonly<Record<Shape["language"], Major>> = { hip: 22, openmp: 19 };

/** The benchmark has no HIP runtime to link with, and never runs what it links. */
const HOST_FLAGS = "-fuse-ld=lld -Wl,--unresolved-symbols=ignore-all";

export class Workload {
  readonly sandbox: Sandbox;
  readonly objects: string[];
  readonly kernelFiles: readonly string[];
  readonly language: Language;
  private readonly sources: string[];
  private editCount = 0;

  constructor(
    readonly shape: Shape,
    readonly archs: string,
    flags: string,
  ) {
    const { sources, kernelFiles } = generateProgram(shape);
    this.sandbox = new Sandbox(MAJORS[shape.language], sources);
    // As users have it.
    delete this.sandbox.env.OFFLINK_WATCH;
    this.kernelFiles = kernelFiles;
    this.sources = Object.keys(sources).filter((name) => name.endsWith(".cpp"));
    this.objects = this.sources.map((name) => name.replace(".cpp", ".o"));
    this.language = (shape.language === "hip" ? hip : gpuOpenMp)(archs, flags);
  }

  static async use(
    shape: Shape,
    archs: string,
    flags: string,
    work: (workload: Workload) => Promise<void>,
  ): Promise<void> {
    const workload = new Workload(shape, archs, flags);
    try {
      await workload.compile(...workload.sources);
      await work(workload);
    } finally {
      await workload.sandbox.dispose();
    }
  }

  async compile(...sources: string[]): Promise<void> {
    const compileRest = async (): Promise<void> => {
      for (let source = sources.pop(); source; source = sources.pop())
        await this.sandbox.compile(this.language.compile, source);
    };
    await Promise.all(Array.from({ length: CORES }, compileRest));
  }

  /** Inserts a line into a kernel that no earlier edit has touched, and returns its file. */
  editKernel(): string {
    const count = ++this.editCount;
    const file = this.kernelFiles[(7 * count) % this.kernelFiles.length] ?? "";
    const mark = kernelEditMark((5 * count) % this.shape.kernelsPerFile);
    this.sandbox.edit(file, mark, `${mark}    v = v * b[i + ${count + 1}] + ${count}.5;\n`);
    return file;
  }

  editHost(): string {
    this.sandbox.edit("main.cpp", HOST_EDIT_MARK, `${HOST_EDIT_MARK}\n  total += ${++this.editCount};`);
    return "main.cpp";
  }

  /** Links straight after the compile, as a build does. */
  async afterKernelEdit(link: () => Promise<number>): Promise<number> {
    await this.compile(this.editKernel());
    return link();
  }

  async afterHostEdit(link: () => Promise<number>): Promise<number> {
    await this.compile(this.editHost());
    return link();
  }

  /** Puts all but `main` in a static library, and returns the inputs of programs that each add a kernel to it. */
  async archiveAsLibrary(programCount: number): Promise<string[][]> {
    await this.sandbox.run(
      "llvm-ar rc libphysics.a",
      this.objects.filter((name) => name !== "main.o"),
    );
    const mains = Array.from({ length: programCount }, (_, index) => `program${index}`);
    for (const [index, name] of mains.entries())
      this.sandbox.write({ [`${name}.cpp`]: generateClient(this.shape, index) });
    await this.compile(...mains.map((name) => `${name}.cpp`));
    return mains.map((name) => [`${name}.o`, "libphysics.a"]);
  }

  linkArguments(output: string, inputs: readonly string[] = this.objects): Words {
    return [...this.language.link, HOST_FLAGS, inputs, "-o", output];
  }

  /** Fails unless offlink did the link from partitions or from its cache. */
  async timeOfflink(options: RunOptions = {}, output = "app", inputs?: readonly string[]): Promise<number> {
    const ms = await timeWith(this.sandbox, options, ["clang++", "-B", BINDIR], ...this.linkArguments(output, inputs));
    const { outcome, reason, targets } = await this.sandbox.explain(output, options);
    const refusal =
      outcome === "linked" ? targets.find((target) => target.wholeProgramReason)?.wholeProgramReason : reason;
    if (refusal) throw new Error(`offlink did not link from partitions: ${refusal}`);
    return ms;
  }

  /** With an empty cache and no daemon. */
  async timeCold(options: RunOptions = {}): Promise<number> {
    await this.sandbox.offlink("stop");
    rmSync(this.sandbox.cache, { recursive: true, force: true });
    return this.timeOfflink(options);
  }

  timeStock(extra = "", inputs?: readonly string[]): Promise<number> {
    return time(this.sandbox, "clang++", extra, ...this.linkArguments("stock", inputs));
  }

  /** The same objects with no device link at all. */
  timeHostLink(): Promise<number> {
    return time(this.sandbox, "clang++", HOST_FLAGS, this.objects, "-o plain");
  }

  /** Compares the last link by offlink with the last by the stock wrapper, which must have had the same objects. */
  async compareImages(label: string, results: Results): Promise<void> {
    const read = this.shape.language === "hip" ? hipImages : openMpImages;
    const [ours, stock] = [await read(this.sandbox, "app"), await read(this.sandbox, "stock")];
    for (const [arch, reference] of stock) {
      const expected = await resourcesOf(this.sandbox, reference);
      const worse = regressions(await resourcesOf(this.sandbox, ours.get(arch)), expected);
      const examples = worse.length > 0 ? ` (${worse.slice(0, 4).join("; ")})` : "";
      results.note(
        `${label}, ${arch}: kernels that need no more than in the stock image`,
        `${expected.size - worse.length} of ${expected.size}${examples}`,
      );
      results.note(
        `${label}, ${arch}: image size over the stock image's`,
        ((ours.get(arch)?.length ?? 0) / reference.length).toFixed(2),
      );
    }
  }
}
