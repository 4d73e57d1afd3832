/** The objects with device code that are part of the host link, and those that archives merely offer. */

import { createHash } from "node:crypto";
import { type Cache, cacheKey } from "../cache/cache.js";
import { readPackedSymbols, unpackSymbols } from "../images/symbols.js";
import { labelOf, walkFile } from "../images/walk.js";
import type { PackedSymbols } from "../system/addon.js";
import { InputChanged } from "../system/errors.js";
import { type Derived, FileMemo } from "../system/file-memo.js";
import { pooled } from "../system/pool.js";
import { takenUnits, type Unit } from "./extraction.js";
import { hasOption, type LinkerFlavour, type LinkerLine } from "./linker-line.js";
import type { InputFile, ResolvedInputs } from "./resolve.js";
import type { HostObject } from "./scan.js";

export interface LinkedObject {
  readonly object: HostObject;
  /** What messages call it: `libx.a(y.o)`. */
  readonly label: string;
  /** `named` on the line, `taken` from an archive by the host linker, or left `unused` there. */
  readonly use: "named" | "taken" | "unused";
}

interface SymbolSource extends Omit<Unit, "symbols"> {
  readonly path: string;
  /** Of its symbols alone, which most edits leave as they were. */
  readonly digest: string;
}

function readSymbolTables(path: string): Derived<string> & { tables: (PackedSymbols | undefined)[] } {
  const tables: (PackedSymbols | undefined)[] = [];
  const fingerprints = walkFile(path, ({ range }) => tables.push(readPackedSymbols(range)));
  const hash = createHash("sha256");
  for (const table of tables)
    hash
      .update(`${table?.flags.length} `)
      .update(table?.flags ?? "")
      .update(table?.names ?? "");
  return { value: hash.digest("hex"), fingerprints, weight: 300 * fingerprints.length, tables };
}

export function digestSymbolTables(paths: string[]): Derived<string>[] {
  return paths.map(readSymbolTables).map(({ value, fingerprints, weight }) => ({ value, fingerprints, weight }));
}

/** For each source, the ordinals of the members that are taken. `all` where some file's symbols cannot be read. */
export function findTakenMembers(
  sources: SymbolSource[],
  required: string[],
  flavour: LinkerFlavour,
): number[][] | "all" {
  const units: (Unit & { source: number; ordinal: number })[] = [];
  for (const [source, { path, digest, role, scope }] of sources.entries()) {
    const { value, tables } = readSymbolTables(path);
    if (value !== digest) throw new InputChanged(path);
    for (const [ordinal, table] of tables.entries()) {
      if (!table) return "all";
      const symbols = unpackSymbols(table).map((symbol) =>
        symbol.name.includes("@") ? { ...symbol, name: symbol.name.replace(/@.*/, "") } : symbol,
      );
      units.push({ role, scope, symbols, source, ordinal });
    }
  }
  const taken = sources.map((): number[] => []);
  const requiredBytes = required.map((name) => Buffer.from(name).toString("latin1"));
  for (const { source, ordinal, role } of takenUnits(units, requiredBytes, flavour)) {
    if (role === "member") taken[source]?.push(ordinal);
  }
  return taken;
}

const symbolDigests = new FileMemo(pooled(import.meta.url, digestSymbolTables));
const findTakenMembersInPool = pooled(import.meta.url, findTakenMembers);

function roleOf({ contents, isLazy, isWholeArchive }: InputFile): Unit["role"] {
  if (contents.kind === "shared") return "shared";
  return (contents.kind === "archive" || isLazy) && !isWholeArchive ? "member" : "object";
}

function objectsOf({ contents }: InputFile): readonly HostObject[] {
  return "objects" in contents ? contents.objects : [];
}

async function takenMembers(
  files: readonly InputFile[],
  line: LinkerLine,
  required: string[],
  cache: Cache,
): Promise<number[][] | "all"> {
  if (hasOption(line, "undefined-glob")) return "all";
  const digests = await symbolDigests.getAll(files.map(({ path }) => path));
  const sources = files.map((file, index) => ({
    path: file.path,
    digest: digests[index]?.value ?? "",
    role: roleOf(file),
    scope: file.group || `file ${index}`,
  }));
  const key = cacheKey(
    "host members",
    line.flavour,
    required,
    sources.map(({ digest, role, scope }) => [digest, role, scope]),
  );
  const known = cache.peek<number[][] | "all">(key);
  if (known) return known;
  const taken = await findTakenMembersInPool(sources, required, line.flavour);
  cache.put(key, taken, false);
  return taken;
}

/** Each object once, however often it is named, with those on the line ahead of archive members. */
export async function findLinkedObjects(
  inputs: ResolvedInputs,
  line: LinkerLine,
  cache: Cache,
): Promise<LinkedObject[]> {
  const files = inputs.files.filter(({ contents }) => contents.kind !== "script" && contents.kind !== "unknown");
  const needsSymbols = files.some(
    (file) => roleOf(file) === "member" && objectsOf(file).some((object) => !object.isDeviceOnly),
  );
  const taken = needsSymbols ? await takenMembers(files, line, ["_start", ...inputs.requiredSymbols], cache) : [];

  const named = new Map<string, LinkedObject>();
  const members = new Map<string, LinkedObject>();
  for (const [index, file] of files.entries()) {
    const ordinals = taken === "all" || objectsOf(file).length === 0 ? undefined : new Set(taken[index]);
    for (const object of objectsOf(file)) {
      const use = roleOf(file) === "object" ? "named" : ordinals?.has(object.ordinal) === false ? "unused" : "taken";
      const home = use === "named" ? named : members;
      if ((home.get(object.identity)?.use ?? "unused") !== "unused") continue;
      home.set(object.identity, { object, label: labelOf(file.name, object.member), use });
    }
  }
  return [...named.values(), ...[...members.values()].filter(({ object }) => !named.has(object.identity))];
}
