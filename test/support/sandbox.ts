import { type ChildProcess, spawn } from "node:child_process";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import type { LinkReport } from "../../daemon/link/report.js";
import { type Major, projectRoot, provideLlvm } from "../../scripts/toolchains.js";

export const OFFLINK = join(projectRoot, "bin/offlink");
export const BINDIR = join(projectRoot, "libexec");

export interface Result {
  status: number | null;
  signal: string | null;
  stdout: string;
  stderr: string;
  bytes: Buffer;
}

export interface RunOptions {
  env?: Record<string, string | undefined>;
  cwd?: string;
  input?: string | Uint8Array;
}

/** Strings are split at white space. An argument that holds a space goes in an array. */
export type Words = (string | readonly string[])[];

export function words(parts: Words): string[] {
  return parts.flatMap((part) => (typeof part === "string" ? part.split(/\s+/).filter(Boolean) : part));
}

/** A folder of sources with a daemon, a cache and a temporary folder of its own. The benchmark and the demo use it too. */
export class Sandbox {
  readonly home = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "offlink-sandbox-")));
  readonly folder: string;
  readonly cache = join(this.home, "cache");
  readonly temporaries = join(this.home, "tmp");
  readonly llvm: string;
  readonly env: Record<string, string | undefined>;

  constructor(
    readonly major: Major = 22,
    files: Record<string, string | Uint8Array> = {},
    folderName = "project",
  ) {
    this.llvm = provideLlvm(major);
    this.folder = join(this.home, folderName);
    for (const folder of [this.folder, this.temporaries, join(this.home, "run")]) fs.mkdirSync(folder);
    this.env = {
      PATH: `${this.llvm}/bin:${process.env.PATH}`,
      HOME: this.home,
      TMPDIR: this.temporaries,
      XDG_RUNTIME_DIR: join(this.home, "run"),
      OFFLINK_CACHE_DIR: this.cache,
      OFFLINK_IDLE_SECONDS: "300",
      // Otherwise what a link recompiles would depend on what the daemon had got to first.
      OFFLINK_WATCH: "0",
      LIBRARY_PATH: `${this.llvm}/lib`,
      LD_LIBRARY_PATH: `${this.llvm}/lib`,
      OMP_TARGET_OFFLOAD: "mandatory",
    };
    this.write(files);
  }

  async dispose(): Promise<void> {
    await this.try({ cwd: this.home }, [OFFLINK, "stop"]);
    fs.rmSync(this.home, { recursive: true, force: true });
  }

  path(name: string): string {
    return join(this.folder, name);
  }

  /** Saves by rename, as editors do, which gives the file a new inode. */
  write(files: Record<string, string | Uint8Array>): void {
    for (const [name, contents] of Object.entries(files)) {
      fs.mkdirSync(dirname(this.path(name)), { recursive: true });
      fs.writeFileSync(`${this.path(name)}~`, contents);
      fs.renameSync(`${this.path(name)}~`, this.path(name));
    }
  }

  read(name: string): Buffer {
    return fs.readFileSync(this.path(name));
  }

  exists(name: string): boolean {
    return fs.existsSync(this.path(name));
  }

  edit(name: string, from: string, to: string): void {
    const text = this.read(name).toString();
    if (!text.includes(from)) throw new Error(`${name} does not hold ${from}`);
    this.write({ [name]: text.replace(from, () => to) });
  }

  start(options: RunOptions, ...command: Words): { child: ChildProcess; result: Promise<Result> } {
    const [program = "", ...args] = words(command);
    const child = spawn(program, args, {
      cwd: options.cwd ?? this.folder,
      env: { ...this.env, ...options.env },
      detached: true,
    });
    const output: Buffer[] = [];
    let stderr = "";
    child.stdout.on("data", (chunk) => output.push(chunk));
    child.stderr.setEncoding("utf8").on("data", (text) => {
      stderr += text;
    });
    child.stdin.on("error", () => {}).end(options.input);
    const result = new Promise<Result>((resolve, reject) => {
      child.on("error", reject).on("close", (status, signal) => {
        const bytes = Buffer.concat(output);
        resolve({ status, signal, stdout: bytes.toString(), stderr, bytes });
      });
    });
    return { child, result };
  }

  /** Runs a command that may fail. */
  try(options: RunOptions, ...command: Words): Promise<Result> {
    return this.start(options, ...command).result;
  }

  /** Runs a command that must succeed. */
  async runWith(options: RunOptions, ...command: Words): Promise<Result> {
    const result = await this.try(options, ...command);
    if (result.status !== 0)
      throw new Error(`${words(command).join(" ")} ended with ${result.signal ?? result.status}\n${result.stderr}`);
    return result;
  }

  async run(...command: Words): Promise<string> {
    return (await this.runWith({}, ...command)).stdout;
  }

  offlink(...args: Words): Promise<Result> {
    return this.try({}, [OFFLINK], ...args);
  }

  /** Compiles each source to an object of the same stem, and returns the objects' names. */
  compile(flags: Words, ...sources: string[]): Promise<string[]> {
    return Promise.all(
      sources.map(async (source) => {
        const object = source.replace(/\.\w+$/, ".o");
        await this.run("clang", ...flags, ["-c", source, "-o", object]);
        return object;
      }),
    );
  }

  /** A link through offlink that may fail. */
  tryLink(options: RunOptions, ...args: Words): Promise<Result> {
    return this.try(options, ["clang++", "-B", BINDIR], ...args);
  }

  /** A link that must succeed, and that offlink must have done itself. Returns what `explain` says of it. */
  async linkWith(options: RunOptions, ...args: Words): Promise<LinkReport & { stderr: string }> {
    const { stderr } = await this.runWith(options, ["clang++", "-B", BINDIR], ...args);
    const all = words(args);
    const report = await this.explain((all.includes("-o") && all[all.lastIndexOf("-o") + 1]) || "a.out", options);
    if (report.outcome !== "linked")
      throw new Error(`offlink did not do the link: ${report.outcome}: ${report.reason}`);
    return { ...report, stderr };
  }

  link(...args: Words): Promise<LinkReport & { stderr: string }> {
    return this.linkWith({}, ...args);
  }

  linkStock(...args: Words): Promise<string> {
    return this.run("clang++", ...args);
  }

  async explain(output: string, options: RunOptions = {}): Promise<LinkReport> {
    return JSON.parse((await this.runWith(options, [OFFLINK, "explain", "--json", output])).stdout);
  }

  async daemonPid(): Promise<number | null> {
    return JSON.parse((await this.offlink("status --json")).stdout).pid;
  }

  leftovers(): string[] {
    return fs.readdirSync(this.temporaries);
  }

  cacheFiles(): string[] {
    const names = fs.existsSync(this.cache) ? (fs.readdirSync(this.cache, { recursive: true }) as string[]) : [];
    return names.filter((name) => /[0-9a-f]{62}/.test(name)).map((name) => join(this.cache, name));
  }
}
