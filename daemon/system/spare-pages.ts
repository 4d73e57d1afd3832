/**
 * A virtual machine may give its free memory back to its host, and a page then takes ten times as long
 * to fill. So the last large temporary file is held open, and lets its pages go just as the next needs them.
 */

import { closeSync, openSync } from "node:fs";
import { writePieces } from "./files.js";
import { isOnLocalDisk } from "./fingerprint.js";

const [MIN_SIZE, MAX_SIZE] = [1 << 20, 64 << 20];

let held: number | undefined;

export function releaseSparePages(): void {
  if (held !== undefined) closeSync(held);
  held = undefined;
}

export function writeOnSparePages(path: string, pieces: readonly Uint8Array[]): void {
  releaseSparePages();
  writePieces(path, pieces);
  const size = pieces.reduce((sum, piece) => sum + piece.length, 0);
  // On NFS, a folder cannot be removed while a file of it is open.
  if (size >= MIN_SIZE && size <= MAX_SIZE && isOnLocalDisk(path)) held = openSync(path, "r");
}
