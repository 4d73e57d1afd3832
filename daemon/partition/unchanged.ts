/**
 * Carries nodes over from the last program of a target. A node is then the same object only if it and
 * all that it reaches are as they were, so whatever was worked out from it can be remembered by identity.
 */

import type { Node, Program } from "./program.js";
import { withAllUsers } from "./users.js";

function areInSamePlaces(a: readonly Node[], b: readonly Node[]): boolean {
  return a.length === b.length && a.every(({ input, index }, at) => input === b[at]?.input && index === b[at].index);
}

/** Whichever booleans a node has, so that a new one cannot be left out. */
function haveSameFlags(node: Node, old: Node): boolean {
  for (const name in node) {
    const value = node[name as keyof Node];
    if (typeof value === "boolean" && value !== old[name as keyof Node]) return false;
  }
  return true;
}

function isAlike(node: Node, old: Node | undefined): boolean {
  return (
    old !== undefined &&
    haveSameFlags(node, old) &&
    node.kernel?.input === old.kernel?.input &&
    node.kernel?.index === old.kernel?.index &&
    areInSamePlaces(node.uses, old.uses) &&
    areInSamePlaces(node.companions, old.companions)
  );
}

function heldBy({ uses, companions, kernel }: Node): readonly Node[] {
  return kernel || companions.length > 0 ? uses.concat(companions, kernel ?? []) : uses;
}

/** Uses `program` up, and leaves `previous` as it is. */
export function withUnchangedNodes(program: Program, previous: Program): Program {
  // A changed module has new entities.
  const oldNodes = new Map(previous.live.map((node) => [node.entity, node]));
  const oldNodeOf = ({ entity, input }: Node): Node | undefined => {
    const old = oldNodes.get(entity);
    return old?.input === input ? old : undefined;
  };
  const unlike = program.live.filter((node) => !isAlike(node, oldNodeOf(node)));
  const changed = withAllUsers(unlike, program.live, heldBy);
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
