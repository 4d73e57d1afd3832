/**
 * A virtual machine may give its free memory back to its host, and a page then takes ten times as long
 * to fill. So a large temporary file is held open, and lets its pages go just as its successor needs them.
 */

import { closeSync, openSync } from "node:fs";
import { LRUCache } from "lru-cache";
import { totalSize } from "./bytes.js";
import { writePieces } from "./files.js";
import { isOnLocalDisk } from "./fingerprint.js";

const MIN_SIZE = 1 << 20;
const MAX_TOTAL_SIZE = 64 << 20;

const held = new LRUCache<string, number>({ maxSize: MAX_TOTAL_SIZE, dispose: (fd) => closeSync(fd) });

/** It succeeds the last file that was written for the same `purpose`. */
export function writeOnSparePages(purpose: string, path: string, pieces: readonly Uint8Array[]): void {
  held.delete(purpose);
  writePieces(path, pieces);
  const size = totalSize(pieces);
  // On NFS, a folder cannot be removed while a file of it is open.
  if (size >= MIN_SIZE && size <= MAX_TOTAL_SIZE && isOnLocalDisk(path))
    held.set(purpose, openSync(path, "r"), { size });
}

export function releaseSparePages(): void {
  held.clear();
}
