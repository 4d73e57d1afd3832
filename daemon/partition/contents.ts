/** What a partition holds of each thing that its roots reach. Whether the image is right is decided here. */

import { isBorrowed, isSharedMemory, mayYieldToLibrary, type Node, type Program } from "./program.js";

export type Form =
  /** The image's one definition. */
  | "definition"
  /** A private copy. */
  | "copy"
  /** A constant or function that is defined elsewhere, with its contents there for the optimiser to fold. */
  | "known"
  | "declaration";

export interface Member {
  readonly node: Node;
  readonly form: Form;
}

export interface PartitionPlan {
  /** What it defines for the image. */
  readonly roots: readonly Node[];
  /** The one partition for all that involves a function's address, or shares state with machine code. */
  readonly isShared: boolean;
}

const CONSTANT_BANK = 4;
/** In bytes of IR. Larger constants would bloat the image, and huge ones the partitions' text. */
const MAX_COPIED_SIZE = 2 << 10;
const MAX_KNOWN_SIZE = 64 << 10;

let visitCount = 0;

function formOfVariable(node: Node, { family }: Pick<Program, "family">, isShared: boolean): Form {
  const { isConstant, unnamedAddress, addressSpace, section, keptBy, linkage, definition } = node.entity;
  const size = definition?.size ?? 0;
  if (node.kernel) return "declaration";
  if (node.entity.isReadByBackEnd) return "copy";
  // Shared memory belongs to one launch of one kernel.
  if (isSharedMemory(node, family)) return node.isExported ? "declaration" : "copy";
  // No other partition's object refers to it, or it would be among this one's roots.
  if (isShared && node.holdsFunction) return "copy";
  // An exported weak symbol may be replaced when the image is loaded.
  if (!isConstant || (node.isExported && (linkage === "weak" || linkage === "linkonce"))) return "declaration";
  // NVIDIA's 64 KB of constant memory are for the whole image.
  const isScarce = family === "nvptx" && addressSpace === CONSTANT_BANK;
  // LLVM may merge constants whose address is unnamed, but a program can tell if one becomes two.
  const hasIdentity =
    node.isRepeated ||
    unnamedAddress !== "global" ||
    node.isExported ||
    node.holdsFunction ||
    section !== "" ||
    keptBy !== "";
  if (!hasIdentity && !isScarce && size <= MAX_COPIED_SIZE) return "copy";
  return size <= MAX_KNOWN_SIZE ? "known" : "declaration";
}

/** For a node that is not among the partition's roots. */
export function formOf(node: Node, program: Pick<Program, "family">, isShared: boolean): Form {
  if (!node.isDefined) return isBorrowed(node) ? "known" : "declaration";
  if (mayYieldToLibrary(node.entity, program.family)) return "declaration";
  if (node.entity.kind === "variable") return formOfVariable(node, program, isShared);
  return node.entity.kind === "kernel" ? "declaration" : "copy";
}

/** Each node is visited at most twice: when it gets an owner, and when it gets a second. */
export function markRepeated(program: Program): void {
  const owners = new Map<Node, unknown>();
  const claim = (starts: readonly Node[], owner: unknown): void => {
    const pending = [...starts];
    for (let node = pending.pop(); node; node = pending.pop()) {
      if (node.isRepeated || owners.get(node) === owner) continue;
      if (owners.has(node)) node.isRepeated = true;
      else owners.set(node, owner);
      for (const used of node.uses) {
        if (!used.isRepeated && formOf(used, program, false) !== "declaration") pending.push(used);
      }
    }
  };
  for (const root of program.roots) claim([root, ...root.companions], root);
  claim(
    program.structors.map(({ node }) => node),
    program.structors,
  );
  // Any other variable is defined in a partition of data, if it is needed, with all that it points to.
  for (const node of program.live) {
    const pointsElsewhere = node.entity.kind === "variable" && !node.kernel && node.uses.length > 1;
    if (pointsElsewhere && formOf(node, program, false) !== "copy") claim([node], node);
  }
}

/** The roots, then all that they reach, in an order that depends on nothing but their code. */
export function membersOf(
  { roots, isShared }: PartitionPlan,
  program: Pick<Program, "family" | "structors">,
): Member[] {
  const visit = ++visitCount;
  const members: Member[] = [];
  const add = (node: Node, form?: Form): void => {
    if (node.visit === visit) return;
    node.visit = visit;
    members.push({ node, form: form ?? formOf(node, program, isShared) });
  };
  for (const root of roots) add(root, "definition");
  for (const root of roots) for (const companion of root.companions) add(companion, "definition");
  if (isShared) for (const { node } of program.structors) add(node);
  // The array grows on the way.
  for (const { node, form } of members) {
    if (form !== "declaration") for (const used of node.uses) add(used);
  }
  return members;
}
