/** Fills templates in, to make the text of one partition. */

import { asBuffer } from "../../system/bytes.js";
import { getOrCreate, required } from "../../system/collections.js";
import { pooled } from "../../system/pool.js";
import { pruneSwitches } from "./prune.js";
import { LIST_MARK, type ModuleText, UNIT_LISTS } from "./templates.js";

export interface Slice {
  /** Its place in `Blueprint.modules`. */
  readonly module: number;
  readonly slot: number;
  readonly linkage: string;
  /** As IR spells it, with the `@`. */
  readonly name: string;
  /** For each of the template's symbols, its place in `Blueprint.slices`, or an expression to write instead. */
  readonly symbols: readonly (number | string)[];
}

export interface Blueprint {
  /** Lines that need no numbering. */
  readonly prologue: string;
  /** Module flags and the like. */
  readonly notes: readonly (readonly [list: string, node: string])[];
  readonly modules: readonly ModuleText[];
  readonly slices: readonly Slice[];
}

const MARK = /§([a-z])([0-9a-f]*)/g;

class Renderer {
  private readonly shared = new Set<string>();
  private readonly globals: string[] = [];
  private readonly metadata: string[] = [];
  private readonly lists = new Map<string, string[]>();
  private readonly unitLists = new Map<string, string[]>();
  private readonly attributeGroups = new Map<string, string>();
  /** By module and slot. */
  private readonly debugNodes = new Map<string, { module: number; slot: number; name: string }>();
  private readonly included = new Set<string>();
  private nodeCount = 0;

  constructor(private readonly blueprint: Blueprint) {}

  render(): string {
    const { prologue, notes, slices } = this.blueprint;
    for (const slice of slices) this.addSlice(slice);
    // The map grows as its nodes refer to others.
    for (const { module, slot, name } of this.debugNodes.values()) this.addDebugNode(module, slot, name);
    for (const [list, node] of notes) {
      const name = this.newNode();
      this.metadata.push(`${name} = ${node}`);
      getOrCreate(this.lists, list, () => []).push(name);
    }
    const lists = [...this.lists].map(([list, nodes]) => `!${list} = !{${nodes.join(", ")}}`);
    const globals = pruneSwitches(this.globals, prologue);
    return [prologue, ...this.shared, ...globals, ...lists, ...this.metadata, ""].join("\n");
  }

  private newNode(): string {
    return `!${this.nodeCount++}`;
  }

  private spell(symbol: number | string): string {
    return typeof symbol === "string" ? symbol : required(this.blueprint.slices[symbol]).name;
  }

  private attributeGroup(digest: string): string {
    return getOrCreate(this.attributeGroups, digest, () => `#${this.attributeGroups.size}`);
  }

  private debugNode(module: number, slot: number): string {
    return getOrCreate(this.debugNodes, `${module} ${slot}`, () => ({ module, slot, name: this.newNode() })).name;
  }

  /** Also includes the types and attribute groups that the slot needs. */
  private readSlot(module: number, slot: number): string {
    const { bytes, offsets } = required(this.blueprint.modules[module]);
    const text = asBuffer(bytes).toString("latin1", offsets[slot], offsets[slot + 1]);
    const firstLineEnd = text.indexOf("\n");
    for (const needed of firstLineEnd > 0 ? text.slice(0, firstLineEnd).split(",") : []) {
      if (this.included.has(`${module} ${needed}`)) continue;
      this.included.add(`${module} ${needed}`);
      this.shared.add(
        this.readSlot(module, Number(needed)).replace(MARK, (_, __, digest) => this.attributeGroup(digest)),
      );
    }
    return text.slice(firstLineEnd + 1);
  }

  private addSlice({ module, slot, linkage, symbols }: Slice): void {
    const nodes: string[] = [];
    const fill = (_: string, kind: string, value: string): string => {
      if (kind === "s") return this.spell(required(symbols[Number(value)]));
      if (kind === "a") return this.attributeGroup(value);
      if (kind === "d") return this.debugNode(module, Number(value));
      if (kind === "p") return linkage;
      nodes[Number(value)] ??= this.newNode();
      return required(nodes[Number(value)]);
    };
    const text = this.readSlot(module, slot).replace(MARK, fill);
    const addToList = (_: string, list: string, node: string): string => {
      const isUnitList = /^\d/.test(list);
      getOrCreate(isUnitList ? this.unitLists : this.lists, isUnitList ? `${module} ${list}` : list, () => []).push(
        node,
      );
      if (isUnitList) this.debugNode(module, Number.parseInt(list, 10));
      return "";
    };
    this.globals.push(text.includes(LIST_MARK) ? text.replace(/^§\+(\S+) (.*)$/gm, addToList) : text);
  }

  private addDebugNode(module: number, slot: number, name: string): void {
    const fill = (_: string, kind: string, value: string): string => {
      if (kind === "d") return this.debugNode(module, Number(value));
      getOrCreate(this.lists, "llvm.dbg.cu", () => []).push(name);
      const fields = UNIT_LISTS.map((list) => [list, this.unitLists.get(`${module} ${slot}.${list}`)] as const);
      return fields.map(([list, nodes]) => (nodes ? `, ${list}: !{${nodes.join(", ")}}` : "")).join("");
    };
    this.metadata.push(`${name} = ${this.readSlot(module, slot).replace(MARK, fill)}`);
  }
}

export function renderPartition(blueprint: Blueprint): Uint8Array {
  return new TextEncoder().encode(new Renderer(blueprint).render());
}

export const renderPartitionInPool = pooled(import.meta.url, renderPartition);
