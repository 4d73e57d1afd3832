/** Turns the names on a linker's command line into the files that it will read. */

import { dirname, isAbsolute } from "node:path";
import { required, unique } from "../system/collections.js";
import { UserError } from "../system/errors.js";
import type { Derived } from "../system/file-memo.js";
import { inFolder, isFile, realPathIfAny } from "../system/files.js";
import type { Fingerprint } from "../system/fingerprint.js";
import { type ProbeContext, probe } from "../toolchain/probe.js";
import { hasOption, type InputState, type LinkerLine, type NamedInput, valuesOf } from "./linker-line.js";
import { type LinkerScript, parseLinkerScript, symbolsIn } from "./linker-script.js";
import { refuseProcessLocal } from "./response-files.js";
import { type ScannedFile, scannedFiles } from "./scan.js";

export interface InputFile extends InputState {
  /** As the user would know it. */
  readonly name: string;
  readonly path: string;
  readonly contents: ScannedFile;
  readonly fingerprints: readonly Fingerprint[];
}

export interface ResolvedInputs {
  /** In the linker's order, with each script followed by the files that it names. */
  readonly files: InputFile[];
  /** As `-lNAME`, or as a script names the file. */
  readonly missingLibraries: string[];
  /** Symbols that options and scripts refer to. */
  readonly requiredSymbols: string[];
}

const MAX_SCRIPT_DEPTH = 16;
const MAX_INPUT_COUNT = 1_000_000;

/** GNU ld has folders of its own, which it lists in its default script. */
async function builtInFolders(line: LinkerLine, context: ProbeContext): Promise<string[]> {
  const linker = inFolder(context.cwd, line.linker);
  if (!isFile(linker)) return [];
  const emulation = valuesOf(line, "m").flatMap((name) => ["-m", name]);
  return probe(context, { argv: [linker, ...emulation, "--verbose"] }, ({ stdout }) => ({
    value: parseLinkerScript(stdout).searchFolders,
  }));
}

class Resolver {
  readonly result: ResolvedInputs;
  private readonly sysroot: string;
  private readonly folders: string[];
  private readonly libraries = new Map<string, string>();
  private readonly scans = new Map<string, Derived<ScannedFile>>();
  /** Libraries for another machine, which the search passes over. */
  private readonly foreign = new Set<string>();
  private machine: string | undefined;
  private hasBuiltInFolders: boolean;

  constructor(
    private readonly line: LinkerLine,
    private readonly context: ProbeContext,
  ) {
    const wrapped = valuesOf(line, "wrap").flatMap((name) => [name, `__wrap_${name}`]);
    const named = valuesOf(line, "undefined", "require-defined", "entry", "init", "fini", "export-dynamic-symbol");
    const requiredSymbols = [...named, ...wrapped, ...valuesOf(line, "defsym").flatMap(symbolsIn)];
    this.result = { files: [], missingLibraries: [], requiredSymbols };
    this.sysroot = valuesOf(line, "sysroot").at(-1) ?? "";
    this.folders = valuesOf(line, "library-path").map((folder) => this.underSysroot(folder));
    this.hasBuiltInFolders = line.flavour === "gnu" && !hasOption(line, "nostdlib");
  }

  async add(inputs: readonly NamedInput[], script?: string, depth = 0): Promise<void> {
    const names = inputs.map((input) => this.find(input, script));
    // Scanned together for speed. Those that only a further search reveals follow one by one.
    await this.scan(names.filter((name) => name !== undefined));
    this.machine ??= names.flatMap((name, index) => (inputs[index]?.kind === "file" && this.machineOf(name)) || [])[0];

    for (const [index, input] of inputs.entries()) {
      const first = names[index];
      const name = first !== undefined && this.suits(input, first, script) ? first : await this.searchOn(input, script);
      const scan = name === undefined ? undefined : this.scans.get(name);
      // The linker reports a missing file itself, and this may be the value of an option that we do not know.
      if (name === undefined || !scan || scan.value.kind === "absent") continue;
      const { value: contents, fingerprints } = scan;
      this.result.files.push({ name, path: inFolder(this.context.cwd, name), contents, fingerprints, ...input.state });
      if (contents.kind === "script") await this.addScript(contents.script, name, input.state, depth + 1);
    }
  }

  private async scan(names: readonly string[]): Promise<void> {
    const scans = await scannedFiles.getAll(names.map((name) => inFolder(this.context.cwd, name)));
    for (const [index, scan] of scans.entries()) this.scans.set(required(names[index]), scan);
  }

  private machineOf(name: string | undefined): string | undefined {
    return name === undefined ? undefined : this.scans.get(name)?.value.machine;
  }

  private suits({ kind }: NamedInput, name: string, script: string | undefined): boolean {
    if (kind === "file" && script === undefined) return true;
    const machine = this.machineOf(name);
    if (!machine || !this.machine || machine === this.machine) return true;
    this.foreign.add(name);
    this.libraries.clear();
    return false;
  }

  private async addScript(script: LinkerScript, name: string, state: InputState, depth: number): Promise<void> {
    if (depth > MAX_SCRIPT_DEPTH)
      throw new UserError(`${name}: linker scripts are nested more than ${MAX_SCRIPT_DEPTH} deep`);
    if (this.result.files.length > MAX_INPUT_COUNT)
      throw new UserError(`${name}: the link has more than ${MAX_INPUT_COUNT} inputs`);
    this.folders.push(...script.searchFolders.map((folder) => this.underSysroot(folder)));
    for (const word of script.words) this.result.requiredSymbols.push(word);
    const position = this.result.files.length;
    const inputs = script.inputs.map((input): NamedInput => {
      const group = state.group || (input.group ? `${position}.${input.group}` : "");
      const isLibrary = input.name.startsWith("-l");
      return {
        kind: isLibrary ? "library" : "file",
        name: input.name.slice(isLibrary ? 2 : 0),
        state: { ...state, group, isAsNeeded: state.isAsNeeded || input.isAsNeeded },
      };
    });
    await this.add(inputs, name, depth);
    const placed = this.line.flavour === "gnu" ? unique(script.placedObjects) : [];
    await this.add(
      placed.map((object) => ({ kind: "file", name: object, state })),
      undefined,
      depth,
    );
  }

  /** In the folders that scripts have added since, then in the linker's own. */
  private async searchOn(input: NamedInput, script: string | undefined): Promise<string | undefined> {
    for (;;) {
      const name = this.find(input, script);
      if (name !== undefined) {
        await this.scan([name]);
        if (this.suits(input, name, script)) return name;
      } else if (this.hasBuiltInFolders) {
        this.hasBuiltInFolders = false;
        this.folders.push(
          ...(await builtInFolders(this.line, this.context)).map((folder) => this.underSysroot(folder)),
        );
      } else {
        if (input.kind === "library") this.result.missingLibraries.push(`-l${input.name}`);
        else if (script !== undefined) this.result.missingLibraries.push(input.name);
        return undefined;
      }
    }
  }

  private find({ kind, name, state }: NamedInput, script: string | undefined): string | undefined {
    if (kind === "library") return this.findLibrary(name, state.isStatic);
    refuseProcessLocal(name);
    const path = this.underSysroot(name);
    if (kind === "file" && script === undefined) return path;
    if (!isAbsolute(path)) {
      const besideScript = script === undefined ? [] : [`${dirname(script)}/${path}`];
      return this.firstFile([...besideScript, path, ...this.folders.map((folder) => `${folder}/${path}`)]);
    }
    // The absolute paths in a sysroot's own scripts are relative to it.
    const isInSysroot = path === name && script !== undefined && this.isInSysroot(script);
    return this.firstFile(isInSysroot ? [this.sysroot + path, path] : [path]);
  }

  /** Either may be named through a symbolic link or from the current folder. */
  private isInSysroot(script: string): boolean {
    if (!this.sysroot) return false;
    const [root, folder] = [this.sysroot, dirname(script)].map((path) =>
      realPathIfAny(inFolder(this.context.cwd, path)),
    );
    return `${folder}/`.startsWith(`${root}/`);
  }

  private findLibrary(name: string, isStatic: boolean): string | undefined {
    const files = name.startsWith(":") ? [name.slice(1)] : [...(isStatic ? [] : [`lib${name}.so`]), `lib${name}.a`];
    const key = files.join("/");
    const path =
      this.libraries.get(key) ??
      this.firstFile(this.folders.flatMap((folder) => files.map((file) => `${folder}/${file}`)));
    if (path !== undefined) this.libraries.set(key, path);
    return path;
  }

  private firstFile(candidates: readonly string[]): string | undefined {
    return candidates.find(
      (candidate) => !this.foreign.has(candidate) && isFile(inFolder(this.context.cwd, candidate)),
    );
  }

  private underSysroot(path: string): string {
    return path.replace(/^(=|\$SYSROOT)/, () => this.sysroot);
  }
}

export async function resolveInputs(line: LinkerLine, context: ProbeContext): Promise<ResolvedInputs> {
  const resolver = new Resolver(line, context);
  await resolver.add(line.inputs);
  return resolver.result;
}
