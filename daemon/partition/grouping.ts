/**
 * Groups roots into partitions. One kernel to a partition makes the cheapest edit, but each
 * partition pays again for what its kernels share with others, in time and in the image's size. So
 * a group grows until its own code outweighs that. Roots meet along a binary tree of their names'
 * hashes, where an edit, a new kernel or another program on the same library moves only its neighbours.
 */

import { haveSameItems, required } from "../system/collections.js";
import type { Family } from "../targets/target.js";
import { membersOf } from "./contents.js";
import type { Node } from "./program.js";

/** Weights are in bytes of IR. This is what an empty partition costs. */
const FIXED_WEIGHT = 4_500;
/** Its own compile unit and types, with debug information. */
const DEBUG_WEIGHT = 10_000;
/** The share of a shared function's weight that is repeated when it is inlined, which a whole program does for each call too. */
const INLINED_SHARE = 0.2;
const MAX_INLINED_SIZE = 30_000;
/** Most of a large function folds away where it is inlined, as the OpenMP runtime's do. */
const MAX_INLINED_WEIGHT = 1_500;
/** Bounds what is repeated to a third of what is not. */
const OWN_PER_REPEATED = 3;

/** The tree branches first on the hash of the file's name, then on as many bits of the root's. */
const FILE_BITS = 32;

type Group = readonly Node[];

interface FileGroups {
  readonly roots: readonly Node[];
  readonly groups: readonly Group[];
  readonly rest: Group;
}

/** It serves every program of one family at one level of optimisation. */
export class Grouper {
  /** By first root. A relink has most of the last link's files. */
  private readonly files = new WeakMap<Node, FileGroups>();

  constructor(
    private readonly family: Family,
    private readonly isOptimised: boolean,
  ) {}

  group(roots: readonly Node[]): Group[] {
    const groups: Group[] = [];
    const rest = this.groupBelow(inHashOrder(roots), 0, groups);
    return rest.length > 0 ? [...groups, rest] : groups;
  }

  private paysItsWay(roots: readonly Node[]): boolean {
    let [own, repeated, hasDebugInfo] = [0, FIXED_WEIGHT, false];
    for (const { node, form } of membersOf({ roots, isShared: false }, { family: this.family, structors: [] })) {
      const { definition, inlining } = node.entity;
      if (form === "declaration" || !definition) continue;
      hasDebugInfo ||= definition.hasDebugInfo;
      const mayBeInlined = inlining === "always" || (inlining !== "never" && definition.size < MAX_INLINED_SIZE);
      const isInlined = form === "known" || (this.isOptimised && mayBeInlined);
      if (form === "definition" || !node.isRepeated) own += roughly(definition.size);
      else repeated += isInlined ? Math.min(MAX_INLINED_WEIGHT, INLINED_SHARE * definition.size) : definition.size;
    }
    return own >= OWN_PER_REPEATED * (repeated + (hasDebugInfo ? DEBUG_WEIGHT : 0));
  }

  /** Adds the finished groups to `groups`, and returns the roots that are still too few for one. */
  private groupBelow(roots: readonly Node[], depth: number, groups: Group[]): Group {
    if (depth === FILE_BITS) return this.groupFile(roots, groups);
    return this.groupHalves(roots, depth, groups);
  }

  /** What is left over stays in its file, where a change in it disturbs no other. */
  private groupFile(roots: readonly Node[], all: Group[]): Group {
    const first = required(roots[0]);
    let file = this.files.get(first);
    if (!file || !haveSameItems(file.roots, roots)) {
      const groups: Group[] = [];
      const rest = this.groupHalves(roots, FILE_BITS, groups);
      const last = groups.pop();
      file = last ? { roots, groups: [...groups, [...last, ...rest]], rest: [] } : { roots, groups, rest };
      this.files.set(first, file);
    }
    for (const group of file.groups) all.push(group);
    return file.rest;
  }

  private groupHalves(roots: readonly Node[], depth: number, groups: Group[]): Group {
    let rest = roots;
    if (roots.length > 1) {
      const firstOne = roots.findIndex((root) => bitOf(root, depth));
      // Roots whose hashes are equal to the last bit are split by position.
      const middle = depth < 2 * FILE_BITS ? Math.max(firstOne, 0) : roots.length >> 1;
      if (middle === 0) return this.groupBelow(roots, depth + 1, groups);
      const halves = [roots.slice(0, middle), roots.slice(middle)].map((half) =>
        this.groupBelow(half, depth + 1, groups),
      );
      rest = halves.flat();
      if (halves.some((half) => half.length === 0)) return rest;
    }
    if (rest.length === 0 || !this.paysItsWay(rest)) return rest;
    groups.push(rest);
    return [];
  }
}

/** To the nearest power of two, so that few edits change a weight and with it the groups. */
function roughly(size: number): number {
  return 2 ** Math.round(Math.log2(size + 1));
}

function bitOf({ summary, entity }: Node, depth: number): boolean {
  return ((required(depth < FILE_BITS ? summary.nameHash : entity.nameHash) >>> (31 - (depth % 32))) & 1) === 1;
}

export function inHashOrder(nodes: readonly Node[]): Node[] {
  return nodes.toSorted((a, b) => a.summary.nameHash - b.summary.nameHash || a.entity.nameHash - b.entity.nameHash);
}
