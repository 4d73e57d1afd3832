/** Links GPU programs from partitions and as the stock wrapper does, and compares the images. */

import { expect } from "vitest";
import type { Major } from "../../scripts/toolchains.js";
import { cudaImages, hipImages, openMpImages, symbolsOf } from "./images.js";
import { cuda, gpuOpenMp, hip, type Language } from "./languages.js";
import { lacksCuda, Project, type Words } from "./project.js";
import { regressions, resourcesOf } from "./resources.js";

export interface Vendor {
  name: string;
  major: Major;
  arch: string;
  isNvidia: boolean;
  language(flags: string): Language;
  images: typeof hipImages;
}

const vendor = (kind: "HIP" | "CUDA" | "OpenMP", major: Major, arch: string): Vendor => ({
  name: `${kind} for ${arch} on LLVM ${major}`,
  major,
  arch,
  isNvidia: arch.startsWith("sm_"),
  language: (flags) =>
    ({ HIP: hip, CUDA: cuda, OpenMP: gpuOpenMp })[kind](
      arch,
      arch.startsWith("sm_") ? `-foffload-lto ${flags}` : flags,
    ),
  images: { HIP: hipImages, CUDA: cudaImages, OpenMP: openMpImages }[kind],
});

const available = (...vendors: Vendor[]) => vendors.filter(({ isNvidia }) => !(isNvidia && lacksCuda));

export const HIP_22 = vendor("HIP", 22, "gfx90a");
export const AMD = [HIP_22, vendor("HIP", 19, "gfx1100")];
export const NVIDIA = available(vendor("CUDA", 22, "sm_80"), vendor("CUDA", 19, "sm_80"));
export const KERNEL_LANGUAGES = [...AMD, ...NVIDIA];
export const OPENMP = available(vendor("OpenMP", 19, "gfx90a"), vendor("OpenMP", 19, "sm_80"));

const weight = (count: number) => `asm volatile("// ${"weighs much and compiles at once ".repeat(count)}");`;

/** BULK is enough work on `v` that a kernel earns a partition of its own. BALLAST is enough with -g too. */
const PRELUDE = `
#define MIX v = (v ^ (v >> 7)) * 2654435761u + 1; v += v >> 11;
#define MIX8 MIX MIX MIX MIX MIX MIX MIX MIX
#define BULK MIX8 MIX8 MIX8 MIX8 MIX8 MIX8 MIX8 MIX8 ${weight(400)}
#define BALLAST ${weight(1500)}
`;

export function kernel(name: string, statements = "", attributes = ""): string {
  return `extern "C" __global__ ${attributes} void ${name}(unsigned *p) { unsigned v = *p; ${statements}; BULK *p = v; }\n`;
}

export function targetRegion(
  name: string,
  statements = "",
  directive = "target teams distribute parallel for",
): string {
  return `void ${name}(unsigned *p) {\n#pragma omp ${directive} is_device_ptr(p)\nfor (int i = 0; i < 99; i++) { unsigned v = p[i]; ${statements}; MIX8 p[i] = v; }\n}\n`;
}

export class GpuProgram extends Project {
  readonly language: Language;
  inputs: string[] = [];

  constructor(
    readonly vendor: Vendor,
    flags = "-O2",
  ) {
    super(vendor.major, { "prelude.h": PRELUDE });
    this.language = vendor.language(flags);
  }

  static async of(vendor: Vendor, sources: Record<string, string>, flags = "-O2"): Promise<GpuProgram> {
    const program = new GpuProgram(vendor, flags);
    program.write(sources);
    program.inputs = await program.recompile(...Object.keys(sources).filter((name) => name.endsWith(".cpp")));
    return program;
  }

  recompile(...sources: string[]): Promise<string[]> {
    return this.compile([...this.language.compile, "-std=c++17 -include prelude.h"], ...sources);
  }

  /** A shared library, which may lack the GPU's runtime and a main function. */
  linkArguments(output: string, ...extra: Words): Words {
    return [...this.language.link, "-shared -fuse-ld=lld", this.inputs, ...extra, "-o", output];
  }

  async relink(...extra: Words) {
    return (await this.link(...this.linkArguments("app", ...extra))).targets[0];
  }

  /** The kernels that a relink compiles. */
  async recompiledKernels(): Promise<string[]> {
    const { recompiled, wholeProgramReason } = await this.relink();
    expect(wholeProgramReason).toBeNull();
    return recompiled.flatMap(({ roots }) => roots.filter((name) => /^k_|^__omp_offloading/.test(name))).sort();
  }

  async imageOf(output: string): Promise<Buffer> {
    return (await this.vendor.images(this, output)).get(this.vendor.arch) as Buffer;
  }

  /** LLVM 19's wrapper cannot drive the fatbinary of CUDA 13, so there our whole-program mode stands in for it. */
  private linkWhole(...extra: Words): Promise<unknown> {
    const args = this.linkArguments("stock", ...extra);
    const isStockUsable = this.vendor.images !== cudaImages || this.major > 19;
    return isStockUsable ? this.linkStock(...args) : this.linkWith({ env: { OFFLINK_LTO: "whole" } }, ...args);
  }

  /** Asserts all that must hold of any partitioned image. */
  async linkAndCompare(...extra: Words) {
    const [target] = await Promise.all([this.relink(...extra), this.linkWhole(...extra)]);
    expect(target).toMatchObject({ mode: "partitioned", wholeProgramReason: null });
    const [image, stockImage] = [await this.imageOf("app"), await this.imageOf("stock")];
    const [symbols, stockSymbols] = [await symbolsOf(this, image), await symbolsOf(this, stockImage)];

    const visible = (list: typeof symbols) =>
      list
        .filter(({ name, binding, isDefined }) => binding !== "Local" && isDefined && !name.includes("$offlink"))
        // nvlink leaves hidden functions global, but the host has no way to them.
        .filter(({ type, isKernel }) => isKernel || type !== "Function" || !this.vendor.isNvidia)
        .map(({ name, type, size, isKernel }) => `${name} ${isKernel ? "kernel" : type === "Function" ? type : size}`)
        .sort();
    expect(visible(symbols)).toEqual(visible(stockSymbols));
    const missing = (list: typeof symbols) => list.flatMap(({ name, isDefined }) => (isDefined ? [] : name));
    expect(missing(stockSymbols)).toEqual(expect.arrayContaining(missing(symbols)));
    expect(symbols.filter(({ name }) => name.includes("__offlink_"))).toEqual([]);

    const [resources, stockResources] = [await resourcesOf(this, image), await resourcesOf(this, stockImage)];
    expect([...resources.keys()].sort()).toEqual([...stockResources.keys()].sort());
    const copiesOf = (part: string) => symbols.filter(({ name, isDefined }) => isDefined && name.includes(part)).length;
    const worse = regressions(resources, stockResources);
    return { target, image, stockImage, symbols, copiesOf, resources, stockResources, worse };
  }
}
