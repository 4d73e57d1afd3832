import type { Random } from "../support/random.js";

/** Returns a whole number below `bound`, or else 0. */
type Draw = (bound: number) => number;

const EDGE_VALUES = [
  0n,
  1n,
  0x7fn,
  0xffn,
  0x7fffn,
  0xffffn,
  0x7fffffffn,
  0xffffffffn,
  1n << 32n,
  1n << 53n,
  (1n << 64n) - 1n,
];

/** Headers and tables stand at the ends of a file, so half of all changes go there. */
function position(size: number, random: Draw): number {
  const near = random(Math.min(size, 1024));
  return [near, Math.max(0, size - 1 - near)][random(4)] ?? random(size);
}

function mutateOnce(input: Buffer, other: Buffer, random: Draw): Buffer {
  const at = position(input.length, random);
  const from = random(other.length);
  const piece = other.subarray(from, from + 1 + random(random(2) ? 16 : 512));
  const overwrite = (offset: number, bytes: Uint8Array): Buffer => {
    const copy = Buffer.from(input);
    copy.set(bytes.subarray(0, copy.length - offset), offset);
    return copy;
  };
  switch (random(10)) {
    case 0:
      return input.subarray(0, at);
    case 1:
      return Buffer.concat([input.subarray(0, at), piece, input.subarray(at + random(2) * piece.length)]);
    case 2:
      return Buffer.concat([input.subarray(0, at), input.subarray(at + piece.length)]);
    case 3:
    case 4:
      return overwrite(at, Uint8Array.of((input[at] ?? 0) ^ (1 << random(8))));
    case 5:
      return overwrite(at, Uint8Array.of((input[at] ?? 0) + random(33) - 16));
    case 6:
      return overwrite(at, Uint8Array.of(random(256)));
    default: {
      const width = 1 << random(4);
      const value = EDGE_VALUES[random(EDGE_VALUES.length + 2)] ?? BigInt(random(input.length));
      return overwrite(random(2) ? at : at - (at % width), new Uint8Array(BigUint64Array.of(value).buffer, 0, width));
    }
  }
}

/** A few changes to one of the inputs, some with bytes from another. */
export function mutate(inputs: readonly Buffer[], { below, pick }: Random): Buffer {
  const random: Draw = (bound) => below(Math.max(1, bound));
  let input = pick(inputs);
  for (let count = 1 + random(4); count > 0; count--) input = mutateOnce(input, pick(inputs), random);
  return input;
}
