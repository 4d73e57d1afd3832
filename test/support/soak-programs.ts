/** The small programs of the soak test. Each input comes in a few ready-made versions, so an edit costs no compiler. */

import * as fs from "node:fs";
import { digestOf } from "../../daemon/system/bytes.js";
import { getOrCreate, required } from "../../daemon/system/collections.js";
import type { Major } from "../../scripts/toolchains.js";
import { kernelSource, LANGUAGE } from "./daemon.js";
import { hip, type Language } from "./languages.js";
import type { Random } from "./random.js";
import { BINDIR, type RunOptions, Sandbox } from "./sandbox.js";

/** For each input, which of its versions is in place. */
type Versions = readonly number[];

const INPUTS = ["f.o", "libg.a"] as const;
const FIXED_TIME = 1e9;

export class SoakProgram {
  readonly sandbox: Sandbox;
  private readonly language: Language;
  private contents: Buffer[][] = [];
  private readonly coldDigests = new Map<string, Promise<string>>();

  constructor(
    private readonly kind: "openmp" | "hip",
    major: Major,
  ) {
    this.sandbox = new Sandbox(major);
    this.language = kind === "hip" ? hip("gfx90a,gfx1100") : LANGUAGE;
  }

  async compile(versionCount: number): Promise<void> {
    const { sandbox } = this;
    const objects: Buffer[][] = [];
    for (const name of ["f", "g"]) {
      const versions = Array.from({ length: versionCount }, (_, version) => `${name}${version}.c`);
      for (const [version, source] of versions.entries()) {
        const hipSource = `__global__ void ${name}(int *p) { *p = *p * ${version + 2} + 1; }`;
        sandbox.write({ [source]: this.kind === "hip" ? hipSource : kernelSource(name, version + 2) });
      }
      const compiled = (await sandbox.compile(this.language.compile, ...versions)).map((object) =>
        sandbox.read(object),
      );
      // All of one size, so that a rewrite can keep it.
      const size = Math.max(...compiled.map(({ length }) => length));
      objects.push(compiled.map((bytes) => Buffer.concat([bytes], size)));
    }
    const archives: Buffer[] = [];
    for (const object of required(objects[1])) {
      sandbox.write({ "g.o": object });
      await sandbox.run("llvm-ar rcD libg.a g.o");
      archives.push(sandbox.read("libg.a"));
    }
    this.contents = [required(objects[0]), archives];
  }

  versionsOf(input: number): readonly Buffer[] {
    return required(this.contents[input]);
  }

  install(folder: string, versions: Versions): void {
    this.sandbox.write(
      Object.fromEntries(
        INPUTS.map((name, input) => [`${folder}/${name}`, required(this.versionsOf(input)[required(versions[input])])]),
      ),
    );
  }

  startLink(folder: string, env: RunOptions["env"]): ReturnType<Sandbox["start"]> {
    const cwd = this.sandbox.path(folder);
    fs.rmSync(`${cwd}/app`, { force: true });
    const inputs = "-fuse-ld=lld -shared f.o -Wl,--whole-archive libg.a -Wl,--no-whole-archive -o app";
    return this.sandbox.start({ cwd, env }, ["clang++", "-B", BINDIR], ...this.language.link, inputs);
  }

  /** With an empty cache and no daemon. */
  coldDigest(versions: Versions, mode: string): Promise<string> {
    return getOrCreate(this.coldDigests, `${versions} ${mode}`, async () => {
      this.install("cold", versions);
      fs.rmSync(this.sandbox.cache, { recursive: true, force: true });
      const { status, stderr } = await this.startLink("cold", { OFFLINK_DAEMON: "0", OFFLINK_LTO: mode }).result;
      if (status !== 0 || stderr) throw new Error(`a cold link failed: ${stderr}`);
      return digestOf(this.sandbox.read("cold/app"));
    });
  }
}

/** A build folder of a program. */
export class Checkout {
  versions: Versions = INPUTS.map(() => 0);

  constructor(
    private readonly program: SoakProgram,
    private readonly folder: string,
    private readonly env: RunOptions["env"],
  ) {
    program.install(folder, this.versions);
  }

  /** Makes its random choices now, and the edit when the result is called. */
  planEdit(random: Random, how: "rename" | "same size and time"): () => void {
    const { sandbox } = this.program;
    const input = random.below(INPUTS.length);
    const version = random.below(this.program.versionsOf(input).length);
    const [name, bytes] = [`${this.folder}/${INPUTS[input]}`, required(this.program.versionsOf(input)[version])];
    return () => {
      if (how === "rename") sandbox.write({ [name]: bytes });
      else fs.writeFileSync(sandbox.path(name), bytes);
      fs.utimesSync(sandbox.path(name), FIXED_TIME, FIXED_TIME);
      this.versions = this.versions.with(input, version);
    };
  }

  startLink(env: RunOptions["env"]): ReturnType<Sandbox["start"]> {
    return this.program.startLink(this.folder, { ...this.env, ...env });
  }

  async equalsColdLink(versions: Versions, mode: string): Promise<boolean> {
    return (
      digestOf(this.program.sandbox.read(`${this.folder}/app`)) === (await this.program.coldDigest(versions, mode))
    );
  }
}
