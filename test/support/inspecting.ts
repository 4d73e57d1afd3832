import { afterAll, expect } from "vitest";
import type { Image } from "../../client/results.js";
import { bundledHip, KERNEL_SOURCES, ptx } from "./containers.js";
import { OFFLINK, Sandbox, type Words } from "./sandbox.js";

/** A sandbox that the tests of one file share. Its daemon has no compiler on PATH, as the commands need none. */
export class Inspecting extends Sandbox {
  constructor() {
    super(22, KERNEL_SOURCES, "ein Bücher ordner");
    afterAll(() => this.dispose());
  }

  override offlink(...args: Words) {
    return this.try({ env: { PATH: "", LD_LIBRARY_PATH: undefined } }, [OFFLINK], ...args);
  }

  /** What a command prints, which must succeed. */
  async output(...args: Words): Promise<string> {
    const { status, stdout, stderr } = await this.offlink(...args);
    expect({ status, stderr }).toEqual({ status: 0, stderr: "" });
    return stdout;
  }

  /** The message of a command that must end in an error. */
  async refusal(...args: Words): Promise<string> {
    const { status, stderr } = await this.offlink(...args);
    expect(status, stderr).toBe(2);
    return stderr;
  }

  async images(...args: Words): Promise<Image[]> {
    return JSON.parse(await this.output("images --json", ...args));
  }

  async archs(...args: Words): Promise<string[]> {
    return (await this.images(...args)).map(({ arch }) => arch);
  }

  async compileHip(source: string, archs: string, output: string, flags = ""): Promise<void> {
    await this.run("clang", ...bundledHip(archs, flags), `-c ${source}.hip -o ${output}`);
  }

  /** A library of two files, `fill` for gfx90a and gfx1030, and `bump` for gfx90a and gfx1100. */
  async linkUnevenLibrary(name: string, flags = ""): Promise<void> {
    await this.compileHip("fill", "gfx90a,gfx1030", `${name}.fill.o`, flags);
    await this.compileHip("bump", "gfx90a,gfx1100", `${name}.bump.o`, flags);
    await this.run(`ld.lld -shared ${name}.fill.o ${name}.bump.o -o ${name}`);
  }

  /** Leaves `ARCH.ptx` and `ARCH.cubin`. */
  async assemble(arch: string): Promise<void> {
    this.write({ [`${arch}.ptx`]: ptx(arch, "fill", "8.8") });
    await this.run(`ptxas -arch ${arch} ${arch}.ptx -o ${arch}.cubin`);
  }
}
