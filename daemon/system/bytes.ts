import { hash } from "node:crypto";

/** Bytes that have crossed a thread boundary are a plain Uint8Array. This copies nothing. */
export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.isBuffer(bytes) ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

export function digestOf(data: Uint8Array | string): string {
  return hash("sha256", data, "hex");
}

export function totalSize(pieces: readonly Uint8Array[]): number {
  return pieces.reduce((sum, piece) => sum + piece.length, 0);
}

export function alignUp(offset: number, alignment: number): number {
  return Math.ceil(offset / alignment) * alignment;
}

/** A file under construction, kept in pieces so that large images are not copied. */
export class Chunks {
  readonly pieces: Uint8Array[] = [];
  size = 0;

  /** Returns the offset at which the bytes begin. */
  append(pieces: readonly Uint8Array[], alignment = 1): number {
    const start = alignUp(this.size, alignment);
    if (start > this.size) this.pieces.push(Buffer.alloc(start - this.size));
    this.size = start;
    for (const piece of pieces) {
      this.pieces.push(piece);
      this.size += piece.length;
    }
    return start;
  }
}

export function littleEndian64(...values: number[]): Buffer {
  const bytes = Buffer.alloc(8 * values.length);
  for (const [index, value] of values.entries()) bytes.writeBigUInt64LE(BigInt(value), 8 * index);
  return bytes;
}
