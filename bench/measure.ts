/** Times commands beside each other. The machine may be noisy, so contenders take turns and medians are compared. */

import { findProgram, searchPathOf } from "../daemon/system/files.js";
import { runTool, succeeded } from "../daemon/system/processes.js";
import { type RunOptions, type Sandbox, type Words, words } from "../test/support/sandbox.js";

/** One line of the results. */
export interface Comparison {
  readonly name: string;
  readonly offlinkMs: number;
  /** What offlink is compared with, such as "stock default". */
  readonly baseline: string;
  readonly baselineMs: number;
}

export interface Results {
  compare(comparison: Comparison): void;
  /** A figure that is no time, such as a size. */
  note(name: string, value: string): void;
}

export type Suite = (results: Results) => Promise<void>;

/** Milliseconds that a command takes, which must succeed. Node's own spawn would add a millisecond or two. */
export async function timeWith(
  sandbox: Sandbox,
  options: Omit<RunOptions, "input">,
  ...command: Words
): Promise<number> {
  const [name = "", ...args] = words(command);
  const [cwd, env] = [options.cwd ?? sandbox.folder, { ...sandbox.env, ...options.env }];
  const program = name.includes("/") ? name : (findProgram(name, searchPathOf(env.PATH, cwd)) ?? name);
  // Waiting for a child does not by itself keep Node running.
  const keepAlive = setInterval(() => {}, 60_000);
  const start = performance.now();
  const result = await runTool([program, ...args], { cwd, env, signal: new AbortController().signal }).finally(() =>
    clearInterval(keepAlive),
  );
  const elapsed = performance.now() - start;
  if (!succeeded(result)) throw new Error(`${words(command).join(" ")} failed\n${result.stderr}`);
  return elapsed;
}

export function time(sandbox: Sandbox, ...command: Words): Promise<number> {
  return timeWith(sandbox, {}, ...command);
}

export async function elapsed(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

export function median(samples: readonly number[]): number {
  const sorted = samples.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return ((sorted[Math.floor(middle)] ?? Number.NaN) + (sorted[Math.ceil(middle)] ?? Number.NaN)) / 2;
}

/** Each contender does one round, with any set-up that it needs, and returns the time that counts. */
export async function race<Name extends string>(
  rounds: number,
  contenders: Record<Name, (round: number) => Promise<number>>,
): Promise<Record<Name, number>> {
  const entries = Object.entries<(round: number) => Promise<number>>(contenders).map(([name, run]) => ({
    name,
    run,
    samples: [] as number[],
  }));
  for (let round = 0; round < rounds; round++) {
    for (const { run, samples } of entries) samples.push(await run(round));
  }
  return Object.fromEntries(entries.map(({ name, samples }) => [name, median(samples)])) as Record<Name, number>;
}
