import { unique } from "../system/collections.js";
import { compareText } from "../system/text.js";

/** As LLVM's string table builder lays it out: by reversed bytes, descending, with tails shared. */
export function buildStringTable(
  strings: readonly string[],
  encoding: "utf8" | "latin1",
): { table: Buffer; offsets: Map<string, number> } {
  const sorted = unique(strings)
    .filter((text) => text !== "")
    .map((text) => ({ text, reversed: Buffer.from(text, encoding).reverse().toString("latin1") }))
    .sort((a, b) => compareText(b.reversed, a.reversed));
  const offsets = new Map([["", 0]]);
  const written = [""];
  let [size, previous] = [1, ""];
  for (const { text, reversed } of sorted) {
    if (!previous.startsWith(reversed)) {
      written.push(text);
      size += reversed.length + 1;
      previous = reversed;
    }
    offsets.set(text, size - reversed.length - 1);
  }
  return { table: Buffer.from(`${written.join("\0")}\0`, encoding), offsets };
}
