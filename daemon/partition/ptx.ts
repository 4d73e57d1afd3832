/** Takes out of PTX what depends on the process that wrote it, so that equal partitions give equal cubins. */

import { asBuffer } from "../system/bytes.js";
import { getOrCreate, required } from "../system/collections.js";
import { compareText } from "../system/text.js";

const VARIABLE = /^(?:\.\w+ )?\.(?:global|const|shared) .*;$/gm;
const IDENTIFIER = /(?<![\w$.])[A-Za-z_$][\w$]*/g;
/** In a comment, and in a prototype's label and its use. The program may have a symbol of the same name. */
const CALL_NUMBER =
  /(?<=\/\/ callseq )\d+\b|(?<=\tprototype_)\d+(?= : \.callprototype)|(?<=\)\s*, prototype_)\d+(?=;)/g;
/** The runtime calls constructors and destructors of one priority by the order of these variables, so theirs is kept. */
const STRUCTOR_LIST = /^__(init|fini)_array_object_/;
const FIRST_BODY = /^\{$/m;

/** LLVM 19 numbers calls across all that a process compiles, and with -g the cubin holds the PTX. */
function renumberCalls(ptx: string): string {
  const numbers = new Map<string, number>();
  return ptx.replace(CALL_NUMBER, (old) => `${getOrCreate(numbers, old, () => numbers.size)}`);
}

/** A variable must follow those that it points to, and LLVM writes these in the order of their addresses in memory. */
function sortVariables(ptx: string): string {
  const depths = new Map<string, number>();
  const variables = (ptx.match(VARIABLE) ?? []).map((line) => {
    const [name = "", ...targets] = line.match(IDENTIFIER) ?? [];
    const depth = targets.reduce((deepest, target) => Math.max(deepest, (depths.get(target) ?? -1) + 1), 0);
    depths.set(name, depth);
    return { line, depth, key: STRUCTOR_LIST.exec(name)?.[0] ?? name };
  });
  variables.sort((a, b) => a.depth - b.depth || compareText(a.key, b.key)).reverse();
  return ptx.replace(VARIABLE, () => required(variables.pop()).line);
}

export function canonicalPtx(ptx: Uint8Array): Buffer {
  const text = asBuffer(ptx).toString("latin1");
  // Inline assembly may declare variables too, which must stay in their function.
  const end = FIRST_BODY.exec(text)?.index ?? text.length;
  return Buffer.from(sortVariables(text.slice(0, end)) + renumberCalls(text.slice(end)), "latin1");
}
