/** A compiled program that is linked again and again under different variables, as on different machines. */

import { createHash } from "node:crypto";
import { rmSync } from "node:fs";
import { generateProgram, type Shape } from "../../bench/programs.js";
import type { LinkReport } from "../../client/report.js";
import type { Major } from "../../scripts/toolchains.js";
import { hip, type Language } from "./languages.js";
import { BINDIR, Project, type RunOptions, type Words } from "./project.js";

type Variables = NonNullable<RunOptions["env"]>;

export interface Linked extends LinkReport {
  stderr: string;
  /** A digest of the program. */
  bytes: string;
}

export function sources(language: Shape["language"], files = 2, kernelsPerFile = 4): Record<string, string> {
  return generateProgram({ language, files, kernelsPerFile, seed: 7 }).sources;
}

export function recompiledCount({ targets }: LinkReport): number {
  return targets.reduce((sum, { recompiled }) => sum + recompiled.length, 0);
}

export class Checkout extends Project {
  bindir = BINDIR;
  /** The link's flags and objects. */
  inputs: Words = [];

  static async of(major: Major, files: Record<string, string>, language: Language, folder?: string): Promise<Checkout> {
    const checkout = new Checkout(major, files, folder);
    // By absolute paths, as CMake compiles.
    const paths = Object.keys(files).flatMap((name) => (name.endsWith(".cpp") ? checkout.path(name) : []));
    checkout.inputs = [...language.link, await checkout.compile(language.compile, ...paths)];
    return checkout;
  }

  static small(): Promise<Checkout> {
    return Checkout.of(22, { "main.cpp": "__global__ void k(int *p) { *p = 1; } int main() {}" }, hip("gfx90a"));
  }

  /** There is no GPU runtime to link with. */
  linkArguments(): Words {
    return [...this.inputs, "-fuse-ld=lld -Wl,--unresolved-symbols=ignore-all -o app"];
  }

  /** The link, with `launcher` in front of it. */
  command(launcher: Words = [], ...extra: Words): Words {
    return [...launcher, ["clang++", "-B", this.bindir], ...this.linkArguments(), ...extra];
  }

  /** What the last link made, which offlink must have done itself. */
  async outcome(stderr: string): Promise<Linked> {
    const report = await this.explain("app");
    if (report.outcome !== "linked") throw new Error(`offlink did not do the link: ${report.reason}\n${stderr}`);
    return { ...report, stderr, bytes: createHash("sha256").update(this.read("app")).digest("hex") };
  }

  async linkApp(env: Variables, ...extra: Words): Promise<Linked> {
    return this.outcome((await this.runWith({ env }, ...this.command([], ...extra))).stderr);
  }

  async forget(): Promise<void> {
    await this.offlink("stop");
    rmSync(this.cache, { recursive: true, force: true });
  }

  /** With an empty cache and a new daemon, which has finished its uploads by the time this returns. */
  async linkCold(env: Variables, ...extra: Words): Promise<Linked> {
    await this.forget();
    const linked = await this.linkApp(env, ...extra);
    return { ...linked, stderr: linked.stderr + (await this.offlink("stop")).stderr };
  }
}
