/**
 * Carries nodes over from the last program of a target. A node is then the same object only if it and
 * all that it reaches are as they were, so whatever was worked out from it can be remembered by identity.
 */

import { getOrCreate } from "../system/collections.js";
import type { Node, Program } from "./program.js";

function areInSamePlaces(a: readonly Node[], b: readonly Node[]): boolean {
  return a.length === b.length && a.every(({ input, index }, at) => input === b[at]?.input && index === b[at].index);
}

function isAlike(node: Node, old: Node | undefined): boolean {
  return (
    node.flags === old?.flags &&
    node.kernel?.input === old.kernel?.input &&
    node.kernel?.index === old.kernel?.index &&
    areInSamePlaces(node.uses, old.uses) &&
    areInSamePlaces(node.companions, old.companions)
  );
}

function findChanged({ live }: Program, oldNodeOf: (node: Node) => Node | undefined): Set<Node> {
  const changed = new Set(live.filter((node) => !isAlike(node, oldNodeOf(node))));
  const holders = new Map<Node, Node[]>();
  for (const node of live) {
    if (changed.has(node)) continue;
    const hold = (held: Node): unknown => getOrCreate(holders, held, () => []).push(node);
    node.uses.forEach(hold);
    node.companions.forEach(hold);
    if (node.kernel) hold(node.kernel);
  }
  // The set grows on the way.
  for (const node of changed) for (const holder of holders.get(node) ?? []) changed.add(holder);
  return changed;
}

/** Uses `program` up, and leaves `previous` as it is. */
export function withUnchangedNodes(program: Program, previous: Program): Program {
  // A changed module has new entities.
  const oldNodes = new Map(previous.live.map((node) => [node.entity, node]));
  const oldNodeOf = ({ entity, input }: Node): Node | undefined => {
    const old = oldNodes.get(entity);
    return old?.input === input ? old : undefined;
  };
  const changed = findChanged(program, oldNodeOf);
  const carry = (node: Node): Node => (!changed.has(node) && oldNodeOf(node)) || node;

  for (const node of changed) {
    node.uses = node.uses.map(carry);
    node.companions = node.companions.map(carry);
    node.kernel &&= carry(node.kernel);
  }
  return {
    ...program,
    roots: program.roots.map(carry),
    live: program.live.map(carry),
    structors: program.structors.map((structor) => ({ ...structor, node: carry(structor.node) })),
  };
}
