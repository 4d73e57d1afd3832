/**
 * Counters that outlive the process. The cache folder's `stats` file has a JSON object to a line, and
 * a counter is its sum over them. Any process may append, and a torn line loses only itself.
 */

import { appendFile, readFile, rm } from "node:fs/promises";
import { makeFolder, replaceFile, statIfAny } from "../system/files.js";

export type Counters = Map<string, number>;

const MAX_FILE_SIZE = 256 << 10;
/** Reasons are counters too, and may name any file. The rarest are dropped. */
const MAX_COUNTERS = 200;

function increase(counters: Counters, name: string, amount: number): void {
  counters.set(name, (counters.get(name) ?? 0) + amount);
}

function toLine(counters: Iterable<[string, number]>): string {
  return `\n${JSON.stringify(Object.fromEntries(counters))}`;
}

function sumLines(text: string): Counters {
  const counters: Counters = new Map();
  for (const line of text.split("\n").filter((each) => each.endsWith("}"))) {
    try {
      for (const [name, amount] of Object.entries(JSON.parse(line))) increase(counters, name, Number(amount) || 0);
    } catch {}
  }
  return counters;
}

export class Statistics {
  private unwritten: Counters = new Map();
  private writing: Promise<void> = Promise.resolve();
  private readonly path: string;

  /** With an empty `folder`, nothing outlives the process. */
  constructor(private readonly folder: string) {
    this.path = `${folder}/stats`;
  }

  add(name: string, amount = 1): void {
    if (amount > 0) increase(this.unwritten, name, amount);
  }

  async read(): Promise<Counters> {
    await this.flush();
    const stored = this.folder ? await readFile(this.path, "utf8").catch(() => "") : "";
    return sumLines(stored + toLine(this.unwritten));
  }

  async clear(): Promise<void> {
    await this.writing;
    this.unwritten.clear();
    if (this.folder) await rm(this.path, { force: true });
  }

  /** Never fails. What cannot be written stays in memory. */
  flush(): Promise<void> {
    this.writing = this.writing.then(() => this.write()).catch(() => {});
    return this.writing;
  }

  private async write(): Promise<void> {
    if (!this.folder || this.unwritten.size === 0) return;
    const batch = [...this.unwritten];
    makeFolder(this.folder);
    await appendFile(this.path, toLine(batch));
    for (const [name, amount] of batch) increase(this.unwritten, name, -amount);
    this.unwritten = new Map([...this.unwritten].filter(([, amount]) => amount > 0));
    if (Number(statIfAny(this.path)?.size) <= MAX_FILE_SIZE) return;
    const sums = [...sumLines(await readFile(this.path, "utf8"))].sort(([, a], [, b]) => b - a);
    replaceFile(this.path, [Buffer.from(toLine(sums.slice(0, MAX_COUNTERS)))]);
  }
}
