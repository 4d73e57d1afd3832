import { readdirSync, readFileSync } from "node:fs";
import { basename } from "node:path";
import { extractImagesInPool } from "../inputs/extract.js";
import { fitCommandLine } from "../inputs/response-files.js";
import { blaming } from "../system/errors.js";
import { writePieces } from "../system/files.js";
import { describeFailure, runTool, type Surroundings, succeeded } from "../system/processes.js";
import type { DeviceInput, Workshop } from "./workshop.js";

/** A tool refused the device code. */
export class DeviceLinkFailure extends Error {
  constructor(
    message: string,
    readonly output: string,
  ) {
    super(message);
  }
}

/** Stored messages serve every link of the same code, so they name an input by its position. */
export function restoreLabels(output: string, inputs: readonly DeviceInput[]): string {
  return output.replace(/\0(\d+)\0/g, (_, index: string) => inputs[Number(index)]?.label ?? "");
}

function escapeRegExp(text: string): string {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
}

export type BenchContext = Surroundings & Pick<Workshop, "scratch" | "echo">;

/** A temporary folder in which tools run, and what they have said there. */
export class Workbench {
  output = "";

  private constructor(
    readonly folder: string,
    private readonly shop: BenchContext,
  ) {}

  static use<T>(shop: BenchContext, work: (bench: Workbench) => Promise<T>): Promise<T> {
    return shop.scratch.withFolder((folder) => work(new Workbench(folder, shop)));
  }

  path(name: string): string {
    return `${this.folder}/${name}`;
  }

  write(name: string, pieces: readonly Uint8Array[]): string {
    blaming(`cannot write ${this.path(name)}`, () => writePieces(this.path(name), pieces));
    return this.path(name);
  }

  read(name: string): Buffer {
    return blaming(`cannot read ${this.path(name)}`, () => readFileSync(this.path(name)));
  }

  /** Each file is named by its input's position, since a linker may record the name. */
  async extract(
    inputs: readonly DeviceInput[],
    isWanted: (input: DeviceInput) => boolean,
    extension = "o",
  ): Promise<string[]> {
    const files = inputs.flatMap((input, index) =>
      isWanted(input)
        ? { digest: input.digest, location: input.location, destination: this.path(`input${index}.${extension}`) }
        : [],
    );
    if (files.length > 0) await extractImagesInPool(files);
    return files.map(({ destination }) => destination);
  }

  /** Tools get the user's folder unless told otherwise, since their arguments may be relative to it. */
  async run(argv: readonly string[], cwd: string = this.shop.cwd): Promise<void> {
    const { env, signal, isIdle, echo } = this.shop;
    echo(argv);
    const result = await runTool(
      fitCommandLine(argv, () => this.folder),
      { cwd, env: { ...env, TMPDIR: this.folder }, signal, isIdle },
    );
    this.output += this.hideTemporaries(result.stdout + result.stderr);
    if (!succeeded(result))
      throw new DeviceLinkFailure(`${basename(argv[0] ?? "")} ${describeFailure(result)}`, this.output);
  }

  names(): string[] {
    return readdirSync(this.folder).sort();
  }

  private hideTemporaries(text: string): string {
    const folder = `${escapeRegExp(this.folder)}/`;
    return text
      .replace(new RegExp(`(?:${folder}|(?<![\\w/.-]))input(\\d+)(?:-[0-9a-f]{6})?\\.(?:o|cubin)\\b`, "g"), "\0$1\0")
      .replace(new RegExp(`${folder}[\\w.+-]*`, "g"), "the compiled device code");
  }
}
