/** Takes out of PTX what depends on the process that wrote it, so that equal partitions give equal cubins. */

import { asBuffer } from "../system/bytes.js";
import { getOrCreate, required } from "../system/collections.js";
import { compareText } from "../system/text.js";

const VARIABLE = /^(?:\.\w+ )?\.(?:global|const|shared) .*;$/gm;
const IDENTIFIER = /(?<![\w$.])[A-Za-z_$][\w$]*/g;

/** LLVM 19 numbers calls across all that a process compiles, and with -g the cubin holds the PTX. */
function renumberCalls(ptx: string): string {
  const numbers = new Map<string, number>();
  return ptx.replace(
    /(?<=\/\/ callseq |\bprototype_)\d+\b/g,
    (old) => `${getOrCreate(numbers, old, () => numbers.size)}`,
  );
}

/** A variable must follow those that it points to, and LLVM writes these in the order of their addresses in memory. */
function sortVariables(ptx: string): string {
  const depths = new Map<string, number>();
  const variables = (ptx.match(VARIABLE) ?? []).map((line) => {
    const [name = "", ...targets] = line.match(IDENTIFIER) ?? [];
    const depth = targets.reduce((deepest, target) => Math.max(deepest, (depths.get(target) ?? -1) + 1), 0);
    depths.set(name, depth);
    return { line, name, depth };
  });
  variables.sort((a, b) => b.depth - a.depth || compareText(b.name, a.name));
  return ptx.replace(VARIABLE, () => required(variables.pop()).line);
}

export function canonicalPtx(ptx: Uint8Array): Buffer {
  return Buffer.from(sortVariables(renumberCalls(asBuffer(ptx).toString("latin1"))), "latin1");
}
