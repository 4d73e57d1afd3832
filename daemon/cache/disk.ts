/**
 * The cache folder. Any number of processes and hosts may use it at once with no lock: entries
 * appear by rename, are checked when read, and may vanish at any moment.
 *
 *   v1/ab/cdef…   an entry, named by its key; its modification time is its last use
 *   usage         lines of byte counts whose sum estimates the folder's size
 *   stats         the counters of statistics.ts
 */

import * as fs from "node:fs";
import { dirname } from "node:path";
import { makeFolder, replaceFile, statIfAny } from "../system/files.js";
import { pooled } from "../system/pool.js";
import { CACHE_VERSION, entryHeader, entryPayload, HEADER_SIZE } from "./entry.js";

export interface StoredEntry {
  readonly key: string;
  readonly payload: Uint8Array;
}

interface CacheFile {
  path: string;
  size: number;
  lastUse: number;
}

/** Trimming goes below the cap, so that the next store need not trim again. */
const TRIMMED_SHARE = 0.85;
const BLOCK_SIZE = 4096;
/** Appends from several hosts can be lost, so the estimate is replaced by a count now and then. */
const MAX_USAGE_LINES = 2000;
const ABANDONED_AFTER_MS = 60 * 60_000;

function pathOf(folder: string, key: string): string {
  return `${folder}/v${CACHE_VERSION}/${key.slice(0, 2)}/${key.slice(2)}`;
}

function roomFor(size: number): number {
  return Math.ceil(size / BLOCK_SIZE) * BLOCK_SIZE;
}

/** A cache that cannot be read or written costs time and nothing else. */
function attempt<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}

function touch(path: string): void {
  attempt(() => fs.utimesSync(path, new Date(), new Date()));
}

export function hasEntry(folder: string, key: string): boolean {
  return statIfAny(pathOf(folder, key)) !== undefined;
}

export function readEntries(folder: string, keys: string[]): (Uint8Array | undefined)[] {
  return keys.map((key) => {
    const path = pathOf(folder, key);
    const payload = statIfAny(path) && attempt(() => entryPayload(key, fs.readFileSync(path)));
    if (payload) touch(path);
    return payload;
  });
}

/** Only files that we could have written, whatever else the user keeps in the folder. */
function listFiles(folder: string): CacheFile[] {
  const children = (parent: string, pattern: RegExp): string[] =>
    (attempt(() => fs.readdirSync(parent)) ?? [])
      .filter((name) => pattern.test(name))
      .map((name) => `${parent}/${name}`);
  return children(folder, /^v\d+$/)
    .flatMap((version) => children(version, /^[0-9a-f]{2}$/))
    .flatMap((shard) => children(shard, /^[0-9a-f]{62}(\.\w+\.tmp)?$/))
    .flatMap((path) => {
      const status = statIfAny(path);
      return status ? { path, size: roomFor(status.size), lastUse: status.mtimeMs } : [];
    });
}

export function measure(folder: string): { entries: number; bytes: number } {
  const files = listFiles(folder);
  return { entries: files.length, bytes: files.reduce((sum, file) => sum + file.size, 0) };
}

/** If the folder holds more than `cap` bytes, removes the entries that were used longest ago. */
export function trim(folder: string, cap: number): { entries: number; bytes: number } {
  const files = listFiles(folder).sort((a, b) => a.lastUse - b.lastUse);
  let bytes = files.reduce((sum, file) => sum + file.size, 0);
  let entries = files.length;
  const goal = bytes > cap ? cap * TRIMMED_SHARE : cap;
  for (const { path, size, lastUse } of files) {
    const isAbandoned = path.endsWith(".tmp") && Date.now() - lastUse > ABANDONED_AFTER_MS;
    if (bytes <= goal && cap > 0 && !isAbandoned) continue;
    attempt(() => fs.unlinkSync(path));
    // Another process may have removed it first.
    if (statIfAny(path)) continue;
    bytes -= size;
    entries--;
  }
  attempt(() => replaceFile(`${folder}/usage`, [Buffer.from(`=${bytes}\n`)]));
  return { entries, bytes };
}

function mayExceed(folder: string, cap: number): boolean {
  const ledger = attempt(() => fs.readFileSync(`${folder}/usage`, "latin1")) ?? "";
  const lines = ledger.slice(1).split("\n");
  const estimate = lines.reduce((sum, line) => sum + Number(line), 0);
  // Only a count writes the "=", so a ledger without one has lost its beginning.
  return !ledger.startsWith("=") || lines.length > MAX_USAGE_LINES || !(estimate <= cap);
}

/** Stores `entries` and marks `usedKeys` as used. Returns how many entries could not be written. */
export function writeEntries(folder: string, entries: StoredEntry[], usedKeys: string[], cap: number): number {
  for (const key of usedKeys) touch(pathOf(folder, key));
  const roomOf = ({ payload }: StoredEntry): number => roomFor(HEADER_SIZE + payload.length);
  const fitting = entries.filter((entry) => roomOf(entry) <= cap * TRIMMED_SHARE);
  if (fitting.length === 0) return 0;
  // Noted first, so that a process that is killed leaves the estimate too high, and never too low.
  attempt(() => fs.appendFileSync(`${folder}/usage`, `${fitting.reduce((sum, entry) => sum + roomOf(entry), 0)}\n`));
  let failures = 0;
  for (const { key, payload } of fitting) {
    try {
      makeFolder(dirname(pathOf(folder, key)));
      replaceFile(pathOf(folder, key), [entryHeader(key, payload), payload]);
    } catch {
      failures++;
    }
  }
  if (mayExceed(folder, cap)) trim(folder, cap);
  return failures;
}

export const disk = {
  readEntries: pooled(import.meta.url, readEntries),
  writeEntries: pooled(import.meta.url, writeEntries),
  measure: pooled(import.meta.url, measure),
  trim: pooled(import.meta.url, trim),
};
