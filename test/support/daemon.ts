/** For tests of the daemon itself: a small program, and ways to watch and hold its processes. */

import * as fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { Status } from "../../client/methods.js";
import { hostOpenMp } from "./languages.js";
import { OFFLINK, type RunOptions, type Sandbox, type Words } from "./sandbox.js";

const POLL_MS = 20;
const MAX_POLL_COUNT = 6_000;

export const LANGUAGE = hostOpenMp("-O1 -foffload-lto");
export const NO_DAEMON = { env: { OFFLINK_DAEMON: "0" } };

export function kernelSource(name: string, factor: number): string {
  return `int ${name}(int v) {\n#pragma omp target map(tofrom : v)\nv = v * ${factor} + 1;\nreturn v;\n}\n`;
}

/** Prints `f+1 g+1` for the factors f and g of its two kernels. */
const PROGRAM = {
  "main.c": 'int printf(const char *, ...), f(int), g(int);\nint main() { printf("%d %d", f(1), g(1)); }\n',
  "f.c": kernelSource("f", 2),
  "g.c": kernelSource("g", 3),
};

export function linkLine(output = "app", ...extra: Words): Words {
  return [...LANGUAGE.link, "-fuse-ld=lld main.o f.o g.o", ...extra, "-o", output];
}

/** What clang would give the wrapper for this link. */
export async function wrapperArguments(sandbox: Sandbox, ...line: Words): Promise<string[]> {
  const { stderr } = await sandbox.runWith({}, "clang++ -###", ...line);
  return JSON.parse(`[${stderr.trim().split("\n").at(-1)?.replaceAll('" "', '","')}]`).slice(1);
}

export async function compileProgram<T extends Sandbox>(sandbox: T): Promise<T> {
  sandbox.write(PROGRAM);
  await sandbox.compile(LANGUAGE.compile, ...Object.keys(PROGRAM));
  return sandbox;
}

export async function setFactor(sandbox: Sandbox, name: string, factor: number): Promise<void> {
  sandbox.write({ [`${name}.c`]: kernelSource(name, factor) });
  await sandbox.compile(LANGUAGE.compile, `${name}.c`);
}

/** Polls until `probe` gives something truthy. The limit only turns a hang into a message. */
export async function until<T>(what: string, probe: () => T | Promise<T>): Promise<NonNullable<T>> {
  for (let count = 0; count < MAX_POLL_COUNT; count++, await sleep(POLL_MS)) {
    const value = await probe();
    if (value) return value;
  }
  throw new Error(`gave up waiting until ${what}`);
}

export async function statusOf(sandbox: Sandbox, options: RunOptions = {}): Promise<Status> {
  return JSON.parse((await sandbox.try(options, [OFFLINK], "status --json")).stdout);
}

export async function startDaemon(
  sandbox: Sandbox,
  options: RunOptions = {},
): Promise<Status & { pid: number; socket: string; log: string }> {
  return JSON.parse((await sandbox.runWith(options, [OFFLINK], "start --json")).stdout);
}

export function readProc(pid: number, name: string): string {
  try {
    return fs.readFileSync(`/proc/${pid}/${name}`, "utf8");
  } catch {
    return "";
  }
}

/** The fields of /proc/PID/stat from the state on, or none for a process that has gone. */
function statOf(pid: number): string[] {
  return readProc(pid, "stat")
    .replace(/^.*\) /s, "")
    .split(" ")
    .filter(Boolean);
}

export function isAlive(pid: number): boolean {
  return !["Z", "X", undefined].includes(statOf(pid)[0]);
}

export function nicenessOf(pid: number): number {
  return Number(statOf(pid)[16]);
}

export function cpuMsOf(pid: number): number {
  return 10 * (Number(statOf(pid)[11]) + Number(statOf(pid)[12]));
}

export function memoryOf(pid: number): number {
  return 1024 * Number(/^VmRSS:\s*(\d+)/m.exec(readProc(pid, "status"))?.[1]);
}

export function descriptorCountOf(pid: number): number {
  return fs.readdirSync(`/proc/${pid}/fd`).length;
}

function allProcesses(): number[] {
  return fs.readdirSync("/proc").map(Number).filter(Boolean);
}

export function childrenOf(parent: number): number[] {
  return allProcesses().filter((pid) => Number(statOf(pid)[1]) === parent && isAlive(pid));
}

export function codeGeneratorsOf(daemon: number): number[] {
  return childrenOf(daemon).filter((pid) => readProc(pid, "comm") === "codegen\n");
}

/** The daemons and one-off children that serve the sandbox, which have its cache folder for an argument. */
export function serversOf({ home }: Sandbox): number[] {
  return allProcesses().filter((pid) => readProc(pid, "cmdline").includes(`/main.js\0${home}/`));
}

/** For a process that may have ended by itself. */
export function signalIfAlive(pid: number, signal: NodeJS.Signals): void {
  try {
    process.kill(pid, signal);
  } catch {}
}

/** Stops the daemon's waiting code generators, so that the next work to need one stands still. */
export function freezeCodeGenerators(daemon: number): number[] {
  const pids = codeGeneratorsOf(daemon);
  if (pids.length === 0) throw new Error("the daemon has no code generator");
  for (const pid of pids) process.kill(pid, "SIGSTOP");
  return pids;
}

/** A host linker that waits at its start, for as long as the gate is shut. Device links pass. */
export class GatedLinker {
  readonly flag: string;

  constructor(private readonly sandbox: Sandbox) {
    const [gate, arrivals] = [sandbox.path("gate"), sandbox.path("arrivals")];
    const script = `#!/bin/sh
case "$*" in *wrapper.o*) echo $$ >> '${arrivals}'; while [ -e '${gate}' ]; do sleep 0.02; done;; esac
exec '${sandbox.llvm}/bin/ld.lld' "$@"
`;
    sandbox.write({ "gated/ld.lld": script });
    fs.chmodSync(sandbox.path("gated/ld.lld"), 0o755);
    this.flag = `--ld-path=${sandbox.path("gated/ld.lld")}`;
  }

  shut(): void {
    this.sandbox.write({ gate: "", arrivals: "" });
  }

  /** Resolves to the process that has reached the gate. */
  reached(): Promise<number> {
    return until("the host linker starts", () => Number.parseInt(this.sandbox.read("arrivals").toString(), 10));
  }

  open(): void {
    fs.rmSync(this.sandbox.path("gate"));
  }
}

/** Whether a link with an empty cache and no daemon gives the bytes of `output`. */
export async function equalsColdLink(sandbox: Sandbox, output = "app"): Promise<boolean> {
  const env = { OFFLINK_DAEMON: "0", OFFLINK_CACHE_DIR: fs.mkdtempSync(`${sandbox.home}/cold`) };
  await sandbox.linkWith({ env }, ...linkLine("cold"));
  return sandbox.read(output).equals(sandbox.read("cold"));
}
