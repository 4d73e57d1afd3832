/** Does a job of clang-offload-bundler's. Nothing is written until all of it is known to succeed. */

import { basename, extname, parse } from "node:path";
import { type ArchiveMember, writeArchive } from "../images/archive.js";
import { Budget } from "../images/budget.js";
import { parseBundleId, storedBundleId, writeBundle, writeTextBundle } from "../images/bundle.js";
import { readTextBundle } from "../images/bundle-reader.js";
import { isCoff } from "../images/coff.js";
import { compressBundle } from "../images/compressed-bundle.js";
import type { Container, Entry } from "../images/container.js";
import { Plain } from "../images/contents.js";
import { findContainers } from "../images/find-containers.js";
import { identify } from "../images/identify.js";
import { HOST_PLACEHOLDER, hostOfObjectBundle, writeObjectBundle } from "../images/object-bundle.js";
import { rangeOf, readRange } from "../images/range.js";
import { labelOf, type Piece, walkFile, walkMemory, withOpenFile } from "../images/walk.js";
import type { Range } from "../system/addon.js";
import { asBuffer } from "../system/bytes.js";
import { required } from "../system/collections.js";
import { blaming, formatError, UserError } from "../system/errors.js";
import { pooled } from "../system/pool.js";
import { compareText } from "../system/text.js";
import { parseTargetId, serves } from "../targets/target.js";
import { type BundlerJob, checkComposition } from "./bundler-job.js";
import { isStandardOutput, joinForCaller, type User, writeUserFile } from "./outputs.js";
import { resolveUserPath } from "./paths.js";

export interface BundlerCaller extends User {
  /** All of it, if the job reads it. */
  readonly standardInput: Uint8Array;
}

type Output = readonly Uint8Array[];

export function isStandardInput(name: string): boolean {
  return name === "-" || name === "/dev/stdin";
}

/** clang names /dev/null as the host's input. */
function inputInMemory(name: string, caller: BundlerCaller): Uint8Array | undefined {
  return isStandardInput(name) ? caller.standardInput : name === "/dev/null" ? new Uint8Array() : undefined;
}

function readInput(name: string, caller: BundlerCaller): Buffer {
  return asBuffer(
    inputInMemory(name, caller) ?? blaming(name, () => withOpenFile(resolveUserPath(caller.cwd, name), readRange)),
  );
}

function bundle(job: BundlerJob, caller: BundlerCaller): Output {
  const entries = job.targets.map((target, index) => ({
    id: storedBundleId(target),
    contents: readInput(required(job.inputs[index]), caller),
  }));
  const host = entries.find(({ id }) => id.startsWith("host-"));
  if (host && job.type === "o" && isObjectFile(rangeOf(host.contents))) {
    const sections = entries.map((entry) => (entry === host ? { ...host, contents: HOST_PLACEHOLDER } : entry));
    return blaming(required(job.inputs[entries.indexOf(host)]), () => writeObjectBundle(host.contents, sections));
  }
  const pieces =
    job.comment === undefined ? writeBundle(entries, job.alignment) : writeTextBundle(entries, job.comment);
  if (!job.compression) return pieces;
  const { version, level } = job.compression;
  return [blaming(`cannot compress ${job.outputs[0]}`, () => compressBundle(pieces, version, level))];
}

function isObjectFile(range: Range): boolean {
  return identify(range) === "elf" || isCoff(range);
}

/** Visits the input or, for an archive, each member, with the bundles that it holds. */
function visitBundles(
  job: BundlerJob,
  caller: BundlerCaller,
  visit: (piece: Piece, bundles: Iterable<Container>) => void,
): void {
  const name = required(job.inputs[0]);
  // clang unbundles every input of a link and allows missing bundles. Finished code objects are not for it.
  const takesFinishedCode = job.action === "list" || (!job.allowsMissing && job.type !== "a");
  function* bundlesIn({ range, format }: Piece): Generator<Container> {
    const budget = new Budget(range.size);
    const isText = job.comment !== undefined && format === "unknown";
    for (const container of isText ? [readTextBundle(new Plain(range), budget)] : findContainers(range, budget)) {
      if (container.format.endsWith("bundle") && (takesFinishedCode || container.section === undefined))
        yield container;
    }
  }
  const visitPiece = (piece: Piece): void => visit(piece, bundlesIn(piece));
  const bytes = inputInMemory(name, caller);
  if (bytes) walkMemory(bytes, `${caller.cwd}/-`, visitPiece, name);
  else walkFile(resolveUserPath(caller.cwd, name), visitPiece, name);
}

function list(job: BundlerJob, caller: BundlerCaller): string[] {
  const ids: string[] = [];
  visitBundles(job, caller, (_, bundles) => {
    for (const { entries } of bundles) for (const { id = "" } of entries) ids.push(id);
  });
  return ids;
}

/** The entries that serve a target, the best first, whatever their order in the bundle. */
function entriesFor(target: string, entries: readonly Entry[], { hipServesOpenMp }: BundlerJob): Entry[] {
  const wanted = parseBundleId(target);
  const familyOf = (kind: string): string =>
    kind === "hipv4" || (hipServesOpenMp && kind === "openmp") ? "hip" : kind;
  const cpuOf = (triple: string): string | undefined => triple.split("-")[0];
  return entries
    .map((entry) => ({ entry, id: entry.id ?? "", ...parseBundleId(entry.id ?? "") }))
    .filter((stored) => {
      if (familyOf(stored.kind) !== familyOf(wanted.kind)) return false;
      // Each release of clang spells the host's triple another way.
      if (stored.kind === "host") return cpuOf(stored.triple) === cpuOf(wanted.triple);
      return (stored.arch !== "" || wanted.arch === "") && serves(stored, wanted);
    })
    .sort(
      (a, b) =>
        parseTargetId(b.arch).features.size - parseTargetId(a.arch).features.size ||
        Number(b.kind === wanted.kind) - Number(a.kind === wanted.kind) ||
        compareText(a.id, b.id),
    )
    .map(({ entry }) => entry);
}

function contentsOf({ isHost, contents }: Entry, container: Container, piece: Piece): Output {
  const bytes = readRange(contents.open());
  const isTheObject = isHost && container.format === "object-bundle" && bytes.equals(HOST_PLACEHOLDER);
  return isTheObject ? hostOfObjectBundle(readRange(piece.range)) : [bytes];
}

function unbundle(job: BundlerJob, caller: BundlerCaller): Output[] {
  const found = new Map<string, Output>();
  const present = new Set<string>();
  visitBundles(job, caller, (piece, bundles) => {
    // As for the stock tool, an archive is no bundle.
    if (piece.member !== undefined) return;
    for (const container of bundles) {
      for (const { id = "" } of container.entries) present.add(id);
      for (const target of new Set(job.targets)) {
        const [entry] = entriesFor(target, container.entries, job);
        if (entry && found.has(target) && entry.contents.size > 0)
          throw formatError(`several bundles hold ${target}; offlink extract --out-dir writes them all`);
        if (entry && !found.has(target)) found.set(target, contentsOf(entry, container, piece));
      }
    }
  });
  const missing = job.targets.filter((target) => !found.has(target));
  if (missing.length > 0 && !job.allowsMissing) {
    const held = present.size > 0 ? [...present].join(", ") : "no bundle";
    throw new UserError(`${job.inputs[0]}: Can't find bundles for ${missing.join(", ")}; it holds ${held}`);
  }
  // A file that is no bundle is the host's own.
  const isWhole = (target: string): boolean => found.size === 0 && target.startsWith("host-");
  return job.targets.map(
    (target) => found.get(target) ?? (isWhole(target) ? [readInput(required(job.inputs[0]), caller)] : []),
  );
}

/** The stock tool's name for it, odd as that is. */
function deviceMemberName(member: string, { id, arch }: Entry): string {
  const { name } = parse(member);
  const extension = arch.includes("gfx") ? ".bc" : arch.includes("sm_") ? ".cubin" : extname(member);
  return `${name}-${id}${name}${extension}`.replace(/[:/\n]/g, "_");
}

/** An archive for each target, of the best entry for it from each member. */
function unbundleArchive(job: BundlerJob, caller: BundlerCaller): Output[] {
  const input = required(job.inputs[0]);
  const archives = job.targets.map((target) => ({ target, members: [] as ArchiveMember[] }));
  visitBundles(job, caller, (piece, bundles) => {
    if (piece.member === undefined) throw formatError("not an archive");
    for (const container of bundles) {
      const { entries } = container;
      if (job.checksArchive)
        checkComposition(
          entries.map(({ id = "" }) => id),
          `${labelOf(input, piece.member)}: `,
        );
      for (const { target, members } of archives) {
        const [entry] = entriesFor(target, entries, job);
        if (!entry) continue;
        const contents = Buffer.concat(contentsOf(entry, container, piece));
        members.push({ name: deviceMemberName(basename(piece.member), entry), contents });
      }
    }
  });
  return archives.map(({ target, members }) => {
    if (members.length === 0 && !job.allowsMissing)
      throw new UserError(`${input}: no compatible code object found for the target ${target}`);
    return blaming(`${input}: the code for ${target}`, () => writeArchive(members));
  });
}

/** Returns the IDs that were listed, or the bytes for standard output. */
export function runBundlerHere(job: BundlerJob, caller: BundlerCaller): { ids: string[]; bytes: Uint8Array } {
  if (job.action === "list") return { ids: list(job, caller), bytes: new Uint8Array() };
  const outputs =
    job.action === "bundle" ? [bundle(job, caller)] : (job.type === "a" ? unbundleArchive : unbundle)(job, caller);
  const printed = job.outputs.flatMap((name, index) => {
    if (isStandardOutput(name)) return required(outputs[index]);
    writeUserFile(caller, name, required(outputs[index]));
    return [];
  });
  return { ids: [], bytes: joinForCaller(printed) };
}

export const runBundler = pooled(import.meta.url, runBundlerHere);
