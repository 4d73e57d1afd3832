/** Which archive members a linker takes, worked out from symbols alone. Each flavour has its own rule. */

import type { LinkerSymbol } from "../images/symbols.js";
import { getOrCreate, groupBy } from "../system/collections.js";
import type { LinkerFlavour } from "./linker-line.js";

export interface Unit {
  readonly role: "object" | "member" | "shared";
  readonly symbols: readonly LinkerSymbol[];
  /** The members of one archive have the same value. */
  readonly file?: number;
  /** Empty outside `--start-group` and `--start-lib`. */
  readonly group?: string;
  readonly isAsNeeded?: boolean;
}

export interface Rules {
  readonly flavour: LinkerFlavour;
  /** Symbols that the command line or a script refers to. */
  readonly required: readonly string[];
  /** GNU ld searches the archives once more after a plug-in has compiled bitcode. */
  readonly hasPlugin?: boolean;
}

/** A member may hold the real definition of a common symbol, as Fortran's BLOCK DATA does. */
function referencesOf({ symbols }: Unit): LinkerSymbol[] {
  return symbols.filter(({ isDefined, isWeak, isCommon }) => isCommon || (!isDefined && !isWeak));
}

function referenceTo(name: string): LinkerSymbol {
  return { name, isDefined: false, isWeak: false, isHidden: false, isCommon: false };
}

/** The state of a linker that reads its inputs from left to right. */
class SymbolTable<U extends Unit> {
  readonly taken = new Set<U>();
  private readonly definers = new Map<string, Unit["role"]>();
  private readonly open = new Map<string, LinkerSymbol>();

  constructor(required: readonly string[]) {
    for (const name of required) this.open.set(name, referenceTo(name));
  }

  wants({ name, isDefined, isCommon }: LinkerSymbol): boolean {
    const reference = isDefined ? this.open.get(name) : undefined;
    return reference !== undefined && !(reference.isCommon && isCommon);
  }

  /** Returns the unit's references that are open. */
  take(unit: U, isDefining = true): string[] {
    this.taken.add(unit);
    // A hidden reference is one that no shared library can satisfy.
    for (const { name, isDefined, isCommon } of isDefining ? unit.symbols : []) {
      if (!isDefined || isCommon) continue;
      if (unit.role !== "shared" || !this.definers.has(name)) this.definers.set(name, unit.role);
      if (unit.role !== "shared" || !this.open.get(name)?.isHidden) this.open.delete(name);
    }
    return referencesOf(unit).flatMap((reference) => {
      const { name, isHidden, isCommon } = reference;
      const definer = this.definers.get(name);
      if (definer && !(definer === "shared" && isHidden)) return [];
      if (!this.open.has(name) || isHidden || isCommon) this.open.set(name, reference);
      return name;
    });
  }
}

/** GNU ld and gold search an archive, or a group, until it has nothing more to give, and never go back to it. */
function takenByGnu<U extends Unit>(units: readonly U[], { required, hasPlugin }: Rules): Set<U> {
  const table = new SymbolTable<U>(required);
  const providers = new Map<string, U[]>();
  for (const unit of units.filter(({ role }) => role === "member")) {
    for (const { name, isDefined } of unit.symbols) if (isDefined) getOrCreate(providers, name, () => []).push(unit);
  }
  // Only these are worth another look, which keeps a long chain of members cheap.
  const promising = new Set(required.flatMap((name) => providers.get(name) ?? []));
  const isWanted = (unit: U): boolean => unit.symbols.some((symbol) => table.wants(symbol));

  const visit = (unit: U): void => {
    if (table.taken.has(unit) || (unit.role === "member" && !(promising.delete(unit) && isWanted(unit)))) return;
    // GNU ld forgets a library that is not needed where it stands. Gold does not, so its references still count.
    const isDefining = unit.role !== "shared" || !unit.isAsNeeded || isWanted(unit);
    for (const name of table.take(unit, isDefining)) {
      for (const provider of providers.get(name) ?? []) promising.add(provider);
    }
  };
  const untilSettled = <T>(items: readonly T[], search: (item: T) => void): void => {
    for (let count = -1; count < table.taken.size; ) {
      count = table.taken.size;
      for (const item of items) search(item);
    }
  };
  const files = [...groupBy(units, ({ file }) => file).values()];
  const scopes = [...groupBy(files, ([first]) => first?.group || first).values()];
  for (const scope of hasPlugin ? [...scopes, files] : scopes) untilSettled(scope, (file) => untilSettled(file, visit));
  return table.taken;
}

/** lld remembers the first member to offer each symbol, and takes it at the first reference, before or after. */
function takenByLld<U extends Unit>(units: readonly U[], { required }: Rules): Set<U> {
  const table = new SymbolTable<U>(required);
  const offers = new Map<string, { member: U; symbol: LinkerSymbol }>();
  for (const unit of units) {
    if (unit.role === "member" && !unit.symbols.some((symbol) => table.wants(symbol))) {
      for (const symbol of unit.symbols) {
        if (symbol.isDefined && !offers.has(symbol.name)) offers.set(symbol.name, { member: unit, symbol });
      }
      continue;
    }
    // Depth first, with a list and not recursion, since a chain of members can be as long as the archive.
    const pending = table.take(unit).reverse();
    for (let name = pending.pop(); name !== undefined; name = pending.pop()) {
      const offer = offers.get(name);
      if (!offer || !table.wants(offer.symbol)) continue;
      for (const reference of table.take(offer.member).reverse()) pending.push(reference);
    }
  }
  return table.taken;
}

/** mold first gives each symbol to its best definition on the whole line, then takes the owner of each reference. */
function takenByMold<U extends Unit>(units: readonly U[], { required }: Rules): Set<U> {
  const ownersAmong = (candidates: readonly U[]): Map<string, { unit: U; rank: number }> => {
    const owners = new Map<string, { unit: U; rank: number }>();
    for (const unit of candidates) {
      const isOptional = unit.role !== "object";
      for (const { name, isDefined, isWeak, isCommon } of unit.symbols) {
        const rank = isCommon ? 4 + Number(isOptional) : 2 * Number(isOptional) + Number(isWeak);
        if (isDefined && rank < (owners.get(name)?.rank ?? Number.POSITIVE_INFINITY)) owners.set(name, { unit, rank });
      }
    }
    return owners;
  };
  const owners = ownersAmong(units);
  const hiddenOwners = ownersAmong(units.filter(({ role }) => role !== "shared"));

  const taken = new Set(units.filter(({ role }) => role !== "member"));
  const follow = ({ name, isHidden }: LinkerSymbol): void => {
    const owner = (isHidden ? hiddenOwners : owners).get(name);
    if (owner) taken.add(owner.unit);
  };
  required.map(referenceTo).forEach(follow);
  // A set's iterator also visits what is added on the way.
  for (const unit of taken) referencesOf(unit).forEach(follow);
  return taken;
}

export function takenUnits<U extends Unit>(units: readonly U[], rules: Rules): Set<U> {
  return { gnu: takenByGnu, lld: takenByLld, mold: takenByMold }[rules.flavour](units, rules);
}
