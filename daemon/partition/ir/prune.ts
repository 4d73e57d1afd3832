/**
 * The OpenMP runtime starts a parallel region through a switch with a case for each count of
 * arguments up to 128. That one function is five sixths of a kernel's partition, and costs 70 ms to
 * parse and analyse before the inliner folds it. Leaving out the cases that no caller can reach
 * gives the same machine code.
 */

import { endOfBrackets, SYMBOL } from "./syntax.js";

const MIN_SIZE = 100_000;
const SWITCH = /^( {2}switch i\d+ %(\d+), label %\d+ \[\n)([^\]]*)/gm;
const CASE = /^ +i\d+ (-?\d+), label %(\d+)\n/gm;

function argumentsAt(text: string, open: number): string[] {
  const end = endOfBrackets(text, open) - 1;
  const list = [""];
  for (let at = open + 1; at < end; ) {
    const next = "[({<".includes(text.charAt(at)) ? endOfBrackets(text, at) : at + 1;
    if (text[at] === ",") list.push("");
    else list[list.length - 1] += text.slice(at, next);
    at = next;
  }
  return list;
}

/** For each parameter, its literal at every call, or nothing if one call has none. Empty if the address gets out. */
function literalsPassedTo(name: string, self: number, texts: readonly string[]): (Set<string> | undefined)[] {
  const calls: string[][] = [];
  for (const [index, text] of texts.entries()) {
    const start = index === self ? text.indexOf("\n") : 0;
    for (let at = text.indexOf(name, start); at >= 0; at = text.indexOf(name, at + 1)) {
      const end = at + name.length;
      if (/[-\w$.]/.test(text.charAt(end))) continue;
      const list = text[end] === "(" ? argumentsAt(text, end) : undefined;
      // A quoted name may hold a comma.
      if (!list || list.some((argument) => argument.includes('"'))) return [];
      calls.push(list);
    }
  }
  return (calls[0] ?? []).map((_, position) => {
    const literals = calls.map((list) => /^ ?i\d+ (?:\w+ )*(-?\d+)$/.exec(list[position] ?? "")?.[1] ?? "");
    return literals.includes("") ? undefined : new Set(literals);
  });
}

function withoutDeadCases(text: string, literals: readonly (Set<string> | undefined)[]): string {
  const end = text.indexOf("\n}");
  const unlinked = new Set<string>();
  // Parameters have the first numbers.
  const body = text.slice(0, end).replace(SWITCH, (whole, head: string, value: string, cases: string) => {
    const passed = literals[Number(value)];
    if (!passed) return whole;
    const keepIfPassed = (line: string, literal: string, label: string): string =>
      passed.has(literal) ? line : unlinked.add(label) && "";
    return head + cases.replace(CASE, keepIfPassed);
  });

  const [entry = "", ...others] = body.split("\n\n");
  const blocks = new Map(others.map((block) => [block.slice(0, block.indexOf(":")), block]));
  const live = new Set([entry]);
  // The set grows on the way.
  for (const block of live)
    for (const [, label = ""] of block.matchAll(/label %(\d+)/g)) live.add(blocks.get(label) ?? entry);

  // A phi lists every edge into its block, so it would have to be rewritten too.
  const isLive = (label: string): boolean => live.has(blocks.get(label) ?? entry);
  const kept = [entry, ...others.filter((block) => live.has(block))].join("\n\n");
  const sources = [...kept.matchAll(/, %(\d+) \]/g)].map(([, label = ""]) => label);
  return [...unlinked].some(isLive) || !sources.every(isLive) ? text : kept + text.slice(end);
}

/** `globals` are the definitions of one partition, and `rest` is all else that may name them. */
export function pruneSwitches(globals: readonly string[], rest: string): string[] {
  return globals.map((text, index) => {
    if (text.length < MIN_SIZE || !text.startsWith("define internal ")) return text;
    // Its calls have more arguments than it has parameters.
    if (text.slice(0, text.indexOf("\n")).includes("...")) return text;
    const literals = literalsPassedTo(SYMBOL.exec(text)?.[0] ?? "", index, [...globals, rest]);
    return literals.some(Boolean) ? withoutDeadCases(text, literals) : text;
  });
}
