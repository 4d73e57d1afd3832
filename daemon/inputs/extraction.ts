/** Which archive members a linker takes, worked out from symbols alone. */

import type { LinkerSymbol } from "../images/symbols.js";
import type { LinkerFlavour } from "./linker-line.js";

export interface Unit {
  readonly role: "object" | "member" | "shared";
  readonly symbols: readonly LinkerSymbol[];
  /** Members of one archive or group have the same value. */
  readonly scope: string;
}

class SymbolTable<U extends Unit> {
  readonly taken = new Set<U>();
  private readonly defined = new Set<string>();
  private readonly wanted = new Set<string>();
  /** The first member on offer for each symbol. */
  private readonly offered = new Map<string, U>();

  want(name: string, queue: U[]): void {
    if (this.defined.has(name)) return;
    this.wanted.add(name);
    const member = this.offered.get(name);
    if (member) queue.push(member);
  }

  take(first: U): void {
    // A list and not recursion, since a chain of members can be as long as the archive.
    const queue = [first];
    for (let unit = queue.pop(); unit; unit = queue.pop()) {
      if (this.taken.has(unit)) continue;
      this.taken.add(unit);
      for (const { name, isDefined, isCommon } of unit.symbols) {
        // Linkers disagree on whether a shared library displaces an earlier offer. When in doubt, it does not.
        if (!isDefined || isCommon || (unit.role === "shared" && this.offered.has(name))) continue;
        this.defined.add(name);
        this.wanted.delete(name);
      }
      for (const { name, isDefined, isWeak, isCommon } of unit.symbols) {
        // A member may hold the real definition of a common symbol, as Fortran's BLOCK DATA does.
        if ((!isDefined && !isWeak) || isCommon) this.want(name, queue);
      }
    }
  }

  offer(member: U, isOffered: (symbol: LinkerSymbol) => boolean = () => true): void {
    for (const symbol of member.symbols) {
      if (!symbol.isDefined || !isOffered(symbol)) continue;
      if (this.wanted.has(symbol.name)) this.take(member);
      else if (!this.offered.has(symbol.name)) this.offered.set(symbol.name, member);
    }
  }

  withdrawOffers(): void {
    this.offered.clear();
  }
}

export function takenUnits<U extends Unit>(
  units: readonly U[],
  required: readonly string[],
  flavour: LinkerFlavour,
): Set<U> {
  const table = new SymbolTable<U>();
  for (const name of required) table.want(name, []);

  if (flavour === "mold") {
    // Order counts only among equals: objects beat members, and strong definitions beat weak ones.
    for (const unit of units) if (unit.role === "object") table.take(unit);
    for (const unit of units) {
      if (unit.role === "member") table.offer(unit, (symbol) => !symbol.isWeak);
      else table.take(unit);
    }
  } else {
    let scope = "";
    for (const unit of units) {
      // GNU ld never goes back to an archive that it has left. lld does.
      if (flavour === "gnu" && unit.scope !== scope) table.withdrawOffers();
      scope = unit.scope;
      if (unit.role === "member") table.offer(unit);
      else table.take(unit);
    }
  }
  // Whatever is still wanted takes any member that has it, in case the linker is not the one that its name suggests.
  for (const unit of units) if (unit.role === "member") table.offer(unit);
  return table.taken;
}
