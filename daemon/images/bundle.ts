import { alignUp, Chunks, littleEndian64 } from "../system/bytes.js";
import { canonicalArch, type Target } from "../targets/target.js";
import { BUNDLE_MAGIC } from "./identify.js";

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
export function parseBundleId(id: string): BundleId {
  const [kind = "", cpu = "", vendor = "", os = "", ...rest] = id.split("-");
  const environment = /^(gfx|sm_|amdgcnspirv)/i.test(rest[0] ?? "") ? "" : (rest.shift() ?? "");
  const triple = [cpu, vendor, os, ...(environment === "" || environment === "unknown" ? [] : [environment])].join("-");
  return { kind, triple, arch: canonicalArch(rest.join("-")) };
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
