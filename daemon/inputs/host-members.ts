/** The objects with device code that are part of the host link, and those that archives merely offer. */

import { createHash } from "node:crypto";
import { type Cache, cacheKey } from "../cache/cache.js";
import { readPackedSymbols, unpackSymbols } from "../images/symbols.js";
import { labelOf, walkFile } from "../images/walk.js";
import type { PackedSymbols } from "../system/addon.js";
import { allInOrder, required } from "../system/collections.js";
import { InputChanged } from "../system/errors.js";
import { pooled } from "../system/pool.js";
import { type Rules, takenUnits, type Unit } from "./extraction.js";
import { hasOption, type LinkerLine } from "./linker-line.js";
import type { InputFile, ResolvedInputs } from "./resolve.js";
import type { HostObject, ScannedFile } from "./scan.js";

export interface LinkedObject {
  readonly object: HostObject;
  /** What messages call it: `libx.a(y.o)`. */
  readonly label: string;
  /** `named` on the line, `taken` from an archive by the host linker, or left `unused` there. */
  readonly use: "named" | "taken" | "unused";
}

interface SymbolSource extends Omit<Unit, "symbols"> {
  readonly path: string;
  readonly digest: string;
}

/** For each source, the ordinals of the members that are taken. `all` where some file's symbols cannot be read. */
type TakenMembers = number[][] | "all";

/** The one symbol that an object of `gcc -flto` shows. Only GCC's plug-in can read the others. */
const GCC_LTO_MARKER = "__gnu_lto_slim";
const DIGEST_BATCH_SIZE = 512;

function readSymbolTables(path: string): { digest: string; tables: (PackedSymbols | undefined)[] } {
  const tables: (PackedSymbols | undefined)[] = [];
  walkFile(path, ({ range }) => tables.push(readPackedSymbols(range)));
  const hash = createHash("sha256");
  for (const table of tables) {
    hash.update(`${table?.flags.length} `);
    if (table) hash.update(table.flags).update(table.names);
  }
  return { digest: hash.digest("base64"), tables };
}

function digestSymbolTables(paths: string[]): string[] {
  return paths.map((path) => readSymbolTables(path).digest);
}

function findTakenMembers(sources: SymbolSource[], rules: Rules): TakenMembers {
  const units: (Unit & { file: number; ordinal: number })[] = [];
  for (const [file, { path, digest, ...source }] of sources.entries()) {
    const current = readSymbolTables(path);
    if (current.digest !== digest) throw new InputChanged(path);
    for (const [ordinal, table] of current.tables.entries()) {
      const symbols = table && unpackSymbols(table);
      if (!symbols || symbols.some(({ name }) => name === GCC_LTO_MARKER)) return "all";
      // `f@@V` is the default version of `f`, and answers to its plain name and to `f@V`.
      const plain = symbols.map((symbol) =>
        symbol.name.includes(symbol.isDefined ? "@@" : "@")
          ? { ...symbol, name: symbol.name.replace(/@.*/, "") }
          : symbol,
      );
      units.push({ ...source, symbols: plain, file, ordinal });
    }
  }
  const taken = sources.map((): number[] => []);
  const asBytes = rules.required.map((name) => Buffer.from(name).toString("latin1"));
  for (const { file, ordinal, role } of takenUnits(units, { ...rules, required: asBytes })) {
    if (role === "member") taken[file]?.push(ordinal);
  }
  return taken;
}

const digestSymbolTablesInPool = pooled(import.meta.url, digestSymbolTables);
const findTakenMembersInPool = pooled(import.meta.url, findTakenMembers);

/** Of a file's symbols alone, which most edits leave as they were. A scan lasts only while its file is unchanged. */
const symbolDigests = new WeakMap<ScannedFile, string>();

async function digestSymbols(files: readonly InputFile[]): Promise<string[]> {
  const unknown = files.filter(({ contents }) => !symbolDigests.has(contents));
  const batches = Array.from({ length: Math.ceil(unknown.length / DIGEST_BATCH_SIZE) }, (_, index) =>
    unknown.slice(index * DIGEST_BATCH_SIZE, (index + 1) * DIGEST_BATCH_SIZE).map(({ path }) => path),
  );
  const digests = (await allInOrder(batches.map((paths) => digestSymbolTablesInPool(paths)))).flat();
  for (const [index, { contents }] of unknown.entries()) symbolDigests.set(contents, required(digests[index]));
  return files.map(({ contents }) => required(symbolDigests.get(contents)));
}

function roleOf({ contents, isLazy, isWholeArchive }: InputFile): Unit["role"] {
  if (contents.kind === "shared") return "shared";
  return (contents.kind === "archive" || isLazy) && !isWholeArchive ? "member" : "object";
}

function objectsOf({ contents }: InputFile): readonly HostObject[] {
  return "objects" in contents ? contents.objects : [];
}

async function takenMembers(
  files: readonly InputFile[],
  { requiredSymbols }: ResolvedInputs,
  line: LinkerLine,
  cache: Cache,
): Promise<TakenMembers> {
  if (hasOption(line, "undefined-glob")) return "all";
  const digests = await digestSymbols(files);
  const sources = files.map((file, index) => {
    const { path, group, isAsNeeded } = file;
    return { path, digest: required(digests[index]), role: roleOf(file), group, isAsNeeded };
  });
  const rules = {
    flavour: line.flavour,
    required: ["_start", ...requiredSymbols],
    hasPlugin: hasOption(line, "plugin"),
  };
  const summary = sources.map(({ digest, role, group, isAsNeeded }) => `${digest} ${role} ${group} ${isAsNeeded}`);
  const key = cacheKey("host members", rules, summary);
  const known = cache.peek<TakenMembers>(key);
  if (known) return known;
  const taken = await findTakenMembersInPool(sources, rules);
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
  const taken = needsSymbols ? await takenMembers(files, inputs, line, cache) : [];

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
