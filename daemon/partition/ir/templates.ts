/**
 * A template is the text of one global with all that is accidental taken out: the names of the
 * symbols that it uses, and the numbers of types, attribute groups and metadata, which shift with
 * any edit to the file. Equal templates compile alike, so a template's digest is a sound key.
 *
 *   §s3      its third symbol; §s0 is itself        §p     its linkage goes here
 *   §m2      metadata that follows in the template   §a1f…  an attribute group, by digest
 *   §d57     debug metadata, in slot 57              %T9c…  a structure type, by digest
 *   §+list … a line that adds to a named list        §c     a compile unit's lists go here
 *
 * What templates share is kept once, in numbered slots. A slot's first line lists the slots of the
 * types and attribute groups that it needs.
 */

import { digestOf } from "../../system/bytes.js";
import { getOrCreate, required } from "../../system/collections.js";
import { REFERENCE } from "./syntax.js";

export const LINKAGE_MARK = "§p ";
export const LIST_MARK = "§+";
export const UNIT_LISTS = ["enums", "retainedTypes", "globals", "imports", "macros"] as const;

const UNIT_LIST_FIELD = new RegExp(`, (${UNIT_LISTS.join("|")}): !\\d+`, "g");
/** An alias scope is known by its identity. Its name is a comment, which repeats that of an inlined function. */
const SCOPE_NAME = /^(distinct !\{!\d+(?:, !\d+)?), !"[^"]*__omp_offloading[^"]*"\}$/;
const DEBUG_NODE = /^(distinct )?!(DI|GenericDI)/;

export interface Template {
  readonly slot: number;
  readonly digest: string;
  /** In bytes, which is a fair measure of the time that it takes to compile. */
  readonly size: number;
  /** The module's globals that `§s0`, `§s1` and so on stand for. */
  readonly symbols: readonly number[];
  readonly hasDebugInfo: boolean;
}

/** In shared memory, so that any thread can slice it with no copy. */
export interface ModuleText {
  readonly bytes: Uint8Array;
  /** Slot n runs from `offsets[n]` to `offsets[n + 1]`. */
  readonly offsets: Uint32Array;
}

/** Puts `node` on a named metadata list, or on a list of the compile unit `unit`. */
export interface ListEntry {
  readonly list: string;
  readonly unit?: string;
  readonly node: string;
}

export class TemplateBuilder {
  private readonly slots: string[] = [];
  private readonly shared = new Map<string, { token: string; slot: number }>();
  private readonly debugSlots = new Map<string, number>();

  constructor(
    private readonly definitions: ReadonlyMap<string, string>,
    private readonly globals: ReadonlyMap<string, number>,
    private readonly moduleDigest: string,
  ) {}

  /** `onSymbol` hears of each use of a symbol in `text` itself, with the offset just past it. */
  build(
    self: number,
    text: string,
    entries: readonly ListEntry[],
    onSymbol?: (global: number, end: number) => void,
  ): Template {
    const symbols = new Map([[self, 0]]);
    const nodes = new Map<string, number>();
    const needs = new Set<number>();
    let hasDebugInfo = false;
    let listener = onSymbol;

    const debugToken = (node: string): string => {
      hasDebugInfo = true;
      return `§d${this.debugSlot(node)}`;
    };
    const replace = (reference: string, offset: number): string => {
      if (reference[0] === "@") {
        const global = required(this.globals.get(reference));
        listener?.(global, offset + reference.length);
        return `§s${getOrCreate(symbols, global, () => symbols.size)}`;
      }
      if (reference[0] !== "!") return this.sharedToken(reference, needs);
      if (!nodes.has(reference) && DEBUG_NODE.test(this.definition(reference))) return debugToken(reference);
      return `§m${getOrCreate(nodes, reference, () => nodes.size)}`;
    };

    const lines = [text.replace(REFERENCE, replace)];
    listener = undefined;
    for (const { list, unit, node } of entries) {
      lines.push(
        unit
          ? `${LIST_MARK}${this.debugSlot(unit)}.${list} ${debugToken(node)}`
          : `${LIST_MARK}${list} ${replace(node, 0)}`,
      );
    }
    // The map grows as its nodes refer to others.
    for (const [node, number] of nodes)
      lines.push(`§m${number} = ${this.definition(node).replace(SCOPE_NAME, "$1}").replace(REFERENCE, replace)}`);

    const template = lines.join("\n");
    // Debug metadata is one web for the whole module, and holds the source file's checksum anyway.
    const digest = digestOf(hasDebugInfo ? this.moduleDigest + template : template).slice(0, 32);
    return { slot: this.store(template, needs), digest, size: text.length, symbols: [...symbols.keys()], hasDebugInfo };
  }

  finish(): ModuleText {
    // This map grows on the way too.
    for (const [node, slot] of this.debugSlots) this.slots[slot] = this.debugTemplate(node);
    const offsets = new Uint32Array(new SharedArrayBuffer(4 * (this.slots.length + 1)));
    const bytes = Buffer.from(new SharedArrayBuffer(this.slots.reduce((size, text) => size + text.length, 0)));
    let end = 0;
    for (const [slot, text] of this.slots.entries()) {
      end += bytes.write(text, end, "latin1");
      offsets[slot + 1] = end;
    }
    return { bytes, offsets };
  }

  private definition(reference: string): string {
    return required(this.definitions.get(reference));
  }

  private store(text: string, needs: ReadonlySet<number>): number {
    return this.slots.push(`${[...needs].join(",")}\n${text}`) - 1;
  }

  private debugSlot(node: string): number {
    return getOrCreate(this.debugSlots, node, () => this.slots.push("") - 1);
  }

  /** Pointers are opaque, so no type can contain itself. */
  private sharedToken(reference: string, needs: Set<number>): string {
    if (reference[0] === '"') return reference;
    const { token, slot } = getOrCreate(this.shared, reference, () => {
      const ownNeeds = new Set<number>();
      const body = this.definition(reference).replace(REFERENCE, (inner) => this.sharedToken(inner, ownNeeds));
      const isType = reference[0] === "%";
      const name = (isType ? "%T" : "§a") + digestOf(body).slice(0, 16);
      return { token: name, slot: this.store(`${isType ? "" : "attributes "}${name} = ${body}`, ownNeeds) };
    });
    needs.add(slot);
    return token;
  }

  private debugTemplate(node: string): string {
    let text = this.definition(node);
    // A unit's lists reach all of its file, so each partition gets only the entries that are its own.
    if (text.startsWith("distinct !DICompileUnit(")) text = `${text.replace(UNIT_LIST_FIELD, "").slice(0, -1)}§c)`;
    const needs = new Set<number>();
    const template = text.replace(REFERENCE, (reference) => {
      // A template argument may name a function, which is no reason to compile it.
      if (reference[0] === "@") return "null";
      return reference[0] === "!" ? `§d${this.debugSlot(reference)}` : this.sharedToken(reference, needs);
    });
    return `${[...needs].join(",")}\n${template}`;
  }
}
