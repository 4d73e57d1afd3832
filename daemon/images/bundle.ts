import { alignUp, Chunks, littleEndian64 } from "../system/bytes.js";
import { getOrCreate } from "../system/collections.js";
import { canonicalArch, parseTargetId, type Target } from "../targets/target.js";
import { BUNDLE_MAGIC } from "./identify.js";

/** Of the entries in a bundle that HIP loads, and of the bundles in a section. */
export const HIP_BUNDLE_ALIGNMENT = 4096;

export interface BundleId extends Target {
  /** `host`, `hip`, `hipv4`, `openmp` and so on. */
  readonly kind: string;
}

export interface BundleEntry {
  readonly id: string;
  readonly contents: Uint8Array;
}

/**
 * An ID is `kind-cpu-vendor-os[-environment]-arch`. Older tools leave the environment out, and an
 * arch may hold dashes itself, so the fifth field's look decides.
 */
function splitBundleId(id: string): { kind: string; fields: string[]; environment?: string; arch: string } {
  const [kind = "", cpu = "", vendor = "", os = "", ...rest] = id.split("-");
  const environment = /^(gfx|sm_|amdgcnspirv)/i.test(rest[0] ?? "") ? undefined : rest.shift();
  return { kind, fields: [cpu, vendor, os], environment, arch: rest.join("-") };
}

export function parseBundleId(id: string): BundleId {
  const { kind, fields, environment, arch } = splitBundleId(id);
  const triple = [...fields, ...(environment && environment !== "unknown" ? [environment] : [])].join("-");
  return { kind, triple, arch: canonicalArch(arch) };
}

/** The ID as LLVM 22's bundler stores it or, for a triple of three fields, which 22 damages, as 19's does. */
export function storedBundleId(id: string): string {
  const { kind, fields, environment, arch } = splitBundleId(id);
  const stored = environment === undefined || fields[2] === "amdhsa" ? "" : environment || "unknown";
  return [kind, ...fields.map((field) => field || "unknown"), stored, arch.toLowerCase()].join("-");
}

/**
 * Finds the entries that one bundle may not hold together: two for one target, or two for one
 * processor of which only one states some feature, since a GPU would then fit both.
 */
export class Composition {
  private readonly idsByProcessor = new Map<string, Map<string, string>>();

  /** Returns the earlier ID that this one breaks a rule with, and then leaves it out. */
  add(id: string): string | undefined {
    const { kind, triple, arch } = parseBundleId(id);
    const { processor, features } = parseTargetId(arch);
    const key = `${kind === "hipv4" ? "hip" : kind} ${triple} ${processor}`;
    const peers = getOrCreate(this.idsByProcessor, key, () => new Map<string, string>());
    // Those that are in agree with each other, so the first speaks for all.
    const [first = id] = peers.values();
    const agrees = [...parseTargetId(parseBundleId(first).arch).features.keys()].join() === [...features.keys()].join();
    const rival = agrees ? peers.get(`${kind} ${arch}`) : first;
    if (rival === undefined) peers.set(`${kind} ${arch}`, id);
    return rival;
  }
}

/** `comment` is what starts a comment in the entries' language. */
export function writeTextBundle(entries: readonly BundleEntry[], comment: string): Uint8Array[] {
  const marker = (word: string, id: string): Buffer => Buffer.from(`\n${comment} ${BUNDLE_MAGIC}__${word}__ ${id}\n`);
  return entries.flatMap(({ id, contents }) => [marker("START", id), contents, marker("END", id)]);
}

/** The binary form of clang-offload-bundler's output. */
export function writeBundle(entries: readonly BundleEntry[], alignment: number): Uint8Array[] {
  const ids = entries.map(({ id }) => Buffer.from(id));
  const header: Uint8Array[] = [Buffer.from(BUNDLE_MAGIC), littleEndian64(entries.length)];
  let end = ids.reduce((size, id) => size + 24 + id.length, BUNDLE_MAGIC.length + 8);
  for (const { id, contents } of entries) {
    const offset = alignUp(end, alignment);
    header.push(littleEndian64(offset, contents.length, Buffer.byteLength(id)), Buffer.from(id));
    end = offset + contents.length;
  }
  const file = new Chunks();
  file.append(header);
  for (const { contents } of entries) file.append([contents], alignment);
  return file.pieces;
}
