/** Resolves the symbols of one target's modules as a linker would, and says what each definition is to a partition. */

import type { LinkerSymbol } from "../images/symbols.js";
import { required, unique } from "../system/collections.js";
import { NeedsWholeProgram } from "../system/errors.js";
import type { Family } from "../targets/target.js";
import { type Entity, isLocal, type ModuleSummary, type Structor } from "./ir/module.js";
import { withAllUsers } from "./users.js";

export type ProgramInput = { readonly label: string } & (
  | { readonly summary: ModuleSummary }
  /** Machine code, such as a cubin, which is linked as it is. */
  | { readonly symbols: readonly LinkerSymbol[] }
  /** A static library of machine code, with the names that any of its members defines or uses. */
  | { readonly mentions: ReadonlySet<string> }
);

const NONE: readonly Node[] = [];

/** A definition that the link keeps, or a use of something that no module defines. */
export class Node {
  /** What each of the definition's symbols resolves to, and then what the optimiser may add calls of. */
  uses: readonly Node[] = NONE;
  isDefined = false;
  /** The image offers it to the host, or to machine code in the link. */
  isExported = false;
  isUsedByMachineCode = false;
  isDefinedByMachineCode = false;
  isHidden: boolean;
  /** It calls through a pointer, or uses a function's address. */
  isIndirect = false;
  /** A variable from which a function's address can be reached. */
  holdsFunction = false;
  /** The partitions of several roots would each hold it. */
  isRepeated = false;
  /** For a kernel, the variables that describe it, which the optimiser rewrites. For those, the kernel. */
  companions: readonly Node[] = NONE;
  kernel: Node | undefined;
  /** Scratch space for whoever walks the graph, which is much faster than a set. */
  visit = 0;

  constructor(
    readonly input: number,
    readonly index: number,
    readonly entity: Entity,
    readonly summary: ModuleSummary,
  ) {
    this.isHidden = entity.visibility === "hidden";
  }
}

export interface Program {
  readonly family: Family;
  readonly summaries: readonly ModuleSummary[];
  /** What must be in the image whether or not anything uses it. */
  readonly roots: readonly Node[];
  readonly structors: readonly (Pick<Structor, "list" | "priority"> & { readonly node: Node })[];
  /** All that the roots and structors reach. */
  readonly live: readonly Node[];
  /** A linker takes a library's members for these before LTO, even if no use of them is left after it. */
  readonly wanted: readonly string[];
}

interface Winner {
  /** Nothing for machine code. */
  readonly node: Node | undefined;
  readonly isWeak: boolean;
  readonly label: string;
}

const SHARED_MEMORY = 3;
const KERNEL_START = "__kmpc_target_init";
/** LLVM calls these where it gives a kernel a state machine of its own, or turns it to SPMD mode. */
const ADDED_BY_OPENMP_PASS = [
  "get_hardware_num_threads_in_block",
  "get_hardware_thread_id_in_block",
  "get_warp_size",
  "barrier_simple_generic",
  "barrier_simple_spmd",
  "kernel_parallel",
  "kernel_end_parallel",
].map((name) => `__kmpc_${name}`);
const COMPANION = /_(kernel_environment|dynamic_environment|exec_mode)$/;

export function isSharedMemory({ entity }: Node, family: Family): boolean {
  return family !== "host" && entity.kind === "variable" && entity.addressSpace === SHARED_MEMORY;
}

/** The linker may leave it out, since every user has a copy and none can tell the copies apart. */
function isOmittable({ linkage, unnamedAddress, kind, isConstant }: Entity): boolean {
  return (
    linkage === "linkonce_odr" &&
    (unnamedAddress === "global" || (unnamedAddress === "local" && (kind !== "variable" || isConstant)))
  );
}

/** Of common symbols a linker takes the largest, so the first will do only if they are alike. True for other symbols. */
function isSameCommon(a: Entity | undefined, b: Entity | undefined): boolean {
  if (a?.linkage !== "common" && b?.linkage !== "common") return true;
  return a?.linkage === b?.linkage && a?.definition?.digest === b?.definition?.digest;
}

/** Of two declarations of one variable. Dynamic shared memory gets its alignment from nothing else. */
function isStricter(a: Entity, b: Entity): boolean {
  if (a.kind !== b.kind) return false;
  return a.isConstant === b.isConstant ? a.alignment > b.alignment : b.isConstant;
}

/** A back end makes calls of C's functions, such as `memcpy` or `fmod`, that no IR shows. Only a host's does. */
function mayBeLibraryFunction({ kind, name }: Entity, family: Family): boolean {
  return family === "host" && kind !== "variable" && !name.startsWith("_Z");
}

/** A host's device link takes static libraries too, whose symbols only the last link sees. */
export function mayYieldToLibrary({ linkage }: Entity, family: Family): boolean {
  return family === "host" && linkage === "weak";
}

class Resolution {
  readonly modules: Node[][] = [];
  private readonly winners = new Map<string, Winner>();
  private readonly comdats = new Map<string, number>();
  /** Bodies that may be inlined, of functions whose definition is elsewhere. */
  private readonly borrowed = new Map<string, Node>();
  /** For each variable, the declaration that suits all who use it. */
  private readonly declared = new Map<string, Node>();

  addModule(summary: ModuleSummary, label: string): void {
    const input = this.modules.length;
    const nodes = summary.entities.map((entity, index) => new Node(input, index, entity, summary));
    this.modules.push(nodes);
    for (const node of nodes) {
      const { name, linkage, comdat, definition } = node.entity;
      if (!definition) {
        this.declare(node);
        continue;
      }
      if (comdat && !this.comdats.has(comdat)) this.comdats.set(comdat, input);
      if (isLocal(node.entity)) node.isDefined = true;
      else if (linkage === "available_externally") this.borrowed.set(name, this.borrowed.get(name) ?? node);
      else if (!comdat || this.comdats.get(comdat) === input) this.offer(name, { node, isWeak: linkage !== "", label });
    }
  }

  addMachineCode(symbols: readonly LinkerSymbol[], label: string): void {
    this.modules.push([]);
    for (const { name, isDefined, isWeak, isCommon } of symbols) {
      if (isDefined) this.offer(name, { node: undefined, isWeak: isWeak || isCommon, label });
    }
  }

  definitionOf(name: string): Node | undefined {
    return this.winners.get(name)?.node;
  }

  isUndefined({ entity }: Node): boolean {
    return !isLocal(entity) && !this.winners.has(entity.name);
  }

  /** The node that a use of `node` in its own module leads to. */
  resolve(node: Node): Node {
    if (isLocal(node.entity)) return node;
    const winner = this.winners.get(node.entity.name);
    if (winner?.node) return winner.node;
    const other = this.declared.get(node.entity.name);
    const declaration = other && isStricter(other.entity, node.entity) ? other : node;
    declaration.isDefinedByMachineCode = winner !== undefined;
    return (!winner && this.borrowed.get(node.entity.name)) || declaration;
  }

  private declare(node: Node): void {
    const { kind, name, linkage } = node.entity;
    if (kind !== "variable" || linkage === "extern_weak") return;
    const present = this.declared.get(name);
    if (!present || isStricter(node.entity, present.entity)) this.declared.set(name, node);
  }

  private offer(name: string, candidate: Winner): void {
    const present = this.winners.get(name);
    if (present && !present.isWeak && !candidate.isWeak) {
      throw new NeedsWholeProgram(`${name} is defined in both ${present.label} and ${candidate.label}`);
    }
    if (present?.isWeak && candidate.isWeak && !isSameCommon(present.node?.entity, candidate.node?.entity))
      throw new NeedsWholeProgram(`${name} is a common symbol that differs in ${present.label} and ${candidate.label}`);
    if (present && (!present.isWeak || candidate.isWeak)) return;
    if (present?.node) present.node.isDefined = false;
    if (candidate.node) candidate.node.isDefined = true;
    this.winners.set(name, candidate);
  }
}

/** Each module's mentions of the symbols that a static library has too. */
function findMetByLibraries(resolution: Resolution, inputs: readonly ProgramInput[]): Node[] {
  const libraries = inputs.flatMap((input) => ("mentions" in input ? [input.mentions] : []));
  const isMet = ({ entity }: Node): boolean => !isLocal(entity) && libraries.some((names) => names.has(entity.name));
  return libraries.length > 0 ? resolution.modules.flat().filter(isMet) : [];
}

function findRoots(
  resolution: Resolution,
  inputs: readonly ProgramInput[],
  met: readonly Node[],
  family: Family,
): Node[] {
  const nodes = resolution.modules.flat();
  // Without them, a library would get its own weak definition, or null for a weak use.
  const kept = new Set(met.filter(({ entity }) => !isOmittable(entity)).map((node) => resolution.resolve(node)));
  for (const node of nodes) {
    const target = resolution.resolve(node);
    // An ELF linker takes the narrowest visibility that any mention has. NVIDIA's looks at the definition.
    if (node.isHidden && family !== "nvptx") target.isHidden = true;
    if (node.entity.keptBy || node.entity.kind === "debug-info") kept.add(target);
    if (!node.entity.definition || isLocal(node.entity)) continue;
    if (!isOmittable(node.entity)) target.isExported = true;
    const mayYield = mayYieldToLibrary(node.entity, family);
    if (mayYield && node.entity.kind === "alias") throw new NeedsWholeProgram(`${node.entity.name} is a weak alias`);
    if (mayYield || mayBeLibraryFunction(node.entity, family)) kept.add(target);
  }
  for (const { name } of inputs.flatMap((input) => ("symbols" in input ? input.symbols : []))) {
    const node = resolution.definitionOf(name);
    if (node) node.isUsedByMachineCode = true;
  }
  return nodes.filter((node) => {
    const { kind, name, section, linkage } = node.entity;
    const isOffered =
      (node.isExported || kind === "kernel" || /^\w+$/.test(section)) && !node.isHidden && !isLocal(node.entity);
    node.isExported = node.isDefined && (node.isUsedByMachineCode || (isOffered && !isSharedMemory(node, family)));
    const kernel =
      node.isDefined && kind === "variable" && linkage.startsWith("weak") && COMPANION.test(name)
        ? resolution.definitionOf(name.replace(COMPANION, ""))
        : undefined;
    if (kernel?.entity.kind === "kernel") {
      node.kernel = kernel;
      kernel.companions = [...kernel.companions, node];
      return false;
    }
    return (
      node.isExported || (node.isDefined && (kind === "kernel" || (kept.has(node) && !isSharedMemory(node, family))))
    );
  });
}

export function isBorrowed(node: Node): boolean {
  return node.entity.linkage === "available_externally" && !node.isDefinedByMachineCode;
}

function isCopiedCode({ isDefined, entity: { kind } }: Node): boolean {
  return isDefined && (kind === "function" || kind === "alias");
}

/** Fills in `uses` and `isIndirect` for all that `starts` reach. */
function connect(starts: readonly Node[], resolution: Resolution): Node[] {
  const live = new Set(starts);
  // The set grows on the way.
  for (const node of live) {
    const { definition, callsIndirectly, addressed, kind, name } = node.entity;
    if (kind === "alias" && !node.isDefined)
      throw new NeedsWholeProgram(`${name} is an alias that another file replaces`);
    if (!definition || !(node.isDefined || isBorrowed(node))) continue;
    const siblings = required(resolution.modules[node.input]);
    const resolve = (index: number): Node =>
      index === node.index ? node : resolution.resolve(required(siblings[index]));
    node.uses = definition.symbols.map(resolve);
    if (name === KERNEL_START)
      node.uses = node.uses.concat(ADDED_BY_OPENMP_PASS.flatMap((callee) => resolution.definitionOf(callee) ?? []));
    node.isIndirect = callsIndirectly || addressed.map(resolve).some(isCopiedCode);
    // Two names for one variable would look like two variables to a partition that has neither.
    const isPlainAlias =
      node.uses.length === 2 &&
      node.uses[1]?.entity.kind === "function" &&
      node.uses[1].isDefined &&
      node.uses[1].input === node.input;
    if (kind === "alias" && !isPlainAlias)
      throw new NeedsWholeProgram(`${name} is an alias of something other than a function of its own file`);
    for (const used of node.uses) live.add(used);
    for (const companion of node.companions) live.add(companion);
  }
  return [...live];
}

/** The program takes addresses only in the shared partition, so that is where a library must find such a function. */
function markSharedAddresses(met: readonly Node[], live: readonly Node[]): void {
  if (met.length === 0) return;
  const functionOf = (node: Node): Node => (node.entity.kind === "alias" && node.uses[1]) || node;
  const addressedBy = ({ entity, uses }: Node): Node[] => {
    const indexes = new Set(entity.addressed);
    return uses.filter((_, at) => indexes.has(entity.definition?.symbols[at] ?? -1));
  };
  const addressed = new Set(live.flatMap((node) => (node.isIndirect ? addressedBy(node).map(functionOf) : [])));
  for (const node of met) if (isCopiedCode(node) && addressed.has(functionOf(node))) node.isUsedByMachineCode = true;
}

function markFunctionHolders(live: readonly Node[]): void {
  const variables = live.filter(({ entity }) => entity.kind === "variable");
  const direct = variables.filter((node) => node.isIndirect);
  for (const node of withAllUsers(direct, variables, ({ uses }) => uses)) node.holdsFunction = true;
}

export function resolveProgram(inputs: readonly ProgramInput[], family: Family): Program {
  const resolution = new Resolution();
  for (const input of inputs) {
    if ("summary" in input) resolution.addModule(input.summary, input.label);
    else resolution.addMachineCode("symbols" in input ? input.symbols : [], input.label);
  }
  const met = findMetByLibraries(resolution, inputs);
  const roots = findRoots(resolution, inputs, met, family);
  const structors = inputs.flatMap((input, position) => {
    const nodes = required(resolution.modules[position]);
    return ("summary" in input ? input.summary.structors : [])
      .filter(({ associated }) => nodes[associated]?.isDefined ?? true)
      .map(({ list, priority, function: callee }) => ({
        list,
        priority,
        node: resolution.resolve(required(nodes[callee])),
      }));
  });
  const live = connect([...roots, ...structors.map(({ node }) => node)], resolution);
  markFunctionHolders(live);
  markSharedAddresses(met, live);
  const wanted = met.filter((node) => resolution.isUndefined(node) && node.entity.linkage !== "extern_weak");
  return {
    family,
    summaries: inputs.flatMap((input) => ("summary" in input ? input.summary : [])),
    roots,
    structors,
    live,
    wanted: unique(wanted.map(({ entity }) => entity.name)),
  };
}
