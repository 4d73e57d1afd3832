/** Hands images out. What the output is depends on the request alone, never on how many images match. */

import { chmodSync } from "node:fs";
import { basename, dirname } from "node:path";
import type { ExtractParams } from "../../client/methods.js";
import type { ExtractResult, Image, ImageFormat } from "../../client/results.js";
import {
  type BundleEntry,
  Composition,
  HIP_BUNDLE_ALIGNMENT,
  storedBundleId,
  writeBundle,
  writeTextBundle,
} from "../images/bundle.js";
import type { Container, Entry } from "../images/container.js";
import { formatOf, imageBytes } from "../images/device-image.js";
import { labelOf } from "../images/walk.js";
import { Chunks } from "../system/bytes.js";
import { unique } from "../system/collections.js";
import { blaming, UserError } from "../system/errors.js";
import { makeFolder, realPathIfAny, statIfAny, writeOutput } from "../system/files.js";
import { pooled } from "../system/pool.js";
import { listSome } from "../system/text.js";
import { archFromUser, parseGpu } from "../targets/gpu.js";
import { choose, matchArch } from "../targets/selection.js";
import { AMD_TRIPLE, NVIDIA_TRIPLE, nameOf } from "../targets/target.js";
import { describeEntry, isRelocatable, labelledFormat, publicImage } from "./listing.js";
import { joinForCaller, oneLine, type User, writeUserFile } from "./outputs.js";
import { resolveUserPath } from "./paths.js";
import { withStopFlag } from "./stop-flag.js";
import { visitFile, withEntry } from "./visit.js";

interface Match extends BundleEntry {
  /** Of the text bundle that it came from. */
  readonly comment: string | undefined;
}

const EXTENSIONS: Readonly<Record<ImageFormat, string>> = {
  elf: "elf",
  cubin: "cubin",
  ptx: "ptx",
  bitcode: "bc",
  ltoir: "ltoir",
  spirv: "spv",
  text: "txt",
  unknown: "bin",
};
const HOST_ENTRY: BundleEntry = { id: "host-x86_64-unknown-linux-gnu-", contents: new Uint8Array() };
const MAX_NAME_PART = 60;
const MAX_LISTED = 20;
const SPARE_SIZE = 24 << 20;

function selectorOf({ arch, gpu, format }: ExtractParams): (container: Container) => readonly Entry[] {
  const device = gpu === undefined ? undefined : parseGpu(gpu);
  const hasFormat = (entry: Entry): boolean => format === undefined || formatOf(entry) === format;
  return (container) => {
    if (!device)
      return (arch === undefined ? container.entries : matchArch(container.entries, archFromUser(arch))).filter(
        hasFormat,
      );
    const candidates = container.entries
      .filter(hasFormat)
      .map((entry) => ({ ...entry, format: labelledFormat(entry), entry }));
    const choice = container.isSuperseded ? undefined : choose(candidates, device, isRelocatable(container));
    return choice ? [choice.best.entry] : [];
  };
}

function bundleIdOf({ id, offloadKind, triple, arch }: Entry): string {
  const kind = offloadKind ?? (triple === AMD_TRIPLE ? "hip" : triple === NVIDIA_TRIPLE ? "cuda" : "openmp");
  const [cpu = "", vendor = "", os = "", environment = ""] = triple.split("-");
  return id ?? storedBundleId([kind, cpu, vendor, os, environment, arch].join("-"));
}

/** A bundle holds a target once. Where one comes again another bundle begins, as in a linked library. */
function bundleOf(matches: readonly Match[]): Uint8Array[] {
  const groups: Match[][] = [];
  let composition: Composition | undefined;
  for (const match of matches) {
    if (!composition || composition.add(match.id) !== undefined) {
      composition = new Composition();
      composition.add(match.id);
      groups.push([]);
    }
    groups.at(-1)?.push(match);
  }
  const [comment, ...otherComments] = unique(matches.map((match) => match.comment));
  if (comment !== undefined && otherComments.length === 0)
    return groups.flatMap((group) => writeTextBundle([HOST_ENTRY, ...group], comment));
  const file = new Chunks();
  for (const group of groups)
    file.append(writeBundle([HOST_ENTRY, ...group], HIP_BUNDLE_ALIGNMENT), HIP_BUNDLE_ALIGNMENT);
  return file.pieces;
}

/** Labels come from the input, so only harmless characters of theirs reach a name. */
function namerOf(isBundle: boolean): (image: Image) => string {
  const safe = (part: string): string => part.replace(/[^\w.+-]|^[.-]/g, "_").slice(0, MAX_NAME_PART);
  const counts = new Map<string, number>();
  return (image) => {
    const parts = [basename(image.file), ...(image.member === null ? [] : [basename(image.member)])];
    const stem = [...parts, String(image.containerIndex), nameOf(image)].map(safe).join(".");
    const extension = isBundle ? "bundle" : EXTENSIONS[image.format];
    const key = `${stem}.${extension}`.toLowerCase();
    counts.set(key, (counts.get(key) ?? 0) + 1);
    return `${stem}${counts.get(key) === 1 ? "" : `~${counts.get(key)}`}.${extension}`;
  };
}

/** The daemon's own umask is not the user's. */
function makeUserFolder(user: User, name: string): void {
  const make = (path: string): void => {
    if (statIfAny(path)?.isDirectory()) return;
    make(dirname(path));
    if (makeFolder(path)) chmodSync(path, 0o777 & ~user.umask);
  };
  blaming(`cannot create ${name}`, () => make(resolveUserPath(user.cwd, name)));
}

function severalMatch(file: string, images: readonly Image[]): UserError {
  const lines = images
    .slice(0, MAX_LISTED)
    .map(
      (image) =>
        `  ${nameOf(image)}, ${image.format}, in container ${image.containerIndex} of ${labelOf(file, image.member ?? undefined)}`,
    );
  const more = images.length > MAX_LISTED ? [`  and ${images.length - MAX_LISTED} more`] : [];
  const advice = "Choose one with --arch, --gpu or --format, or take all with --bundle or --out-dir.";
  return new UserError(
    [`${file}: ${images.length} images match, and -o writes one`, ...lines, ...more, advice].map(oneLine).join("\n"),
  );
}

export async function extractHere(request: ExtractParams, user: User, stop: Uint8Array): Promise<ExtractResult> {
  const { file, output, outDir, bundle = false } = request;
  const path = resolveUserPath(user.cwd, file);
  if (output !== undefined && realPathIfAny(resolveUserPath(user.cwd, output)) === (realPathIfAny(path) ?? ""))
    throw new UserError(`${output} is the input, and would be lost`);
  const [select, nameFor] = [selectorOf(request), namerOf(bundle)];
  const images: ExtractResult["images"][number][] = [];
  const matches: Match[] = [];
  const present = new Set<string>();
  // Each file of a folder is written before the next is read.
  const spare = outDir === undefined ? undefined : Buffer.allocUnsafeSlow(SPARE_SIZE);

  const { errors } = await visitFile(path, file, {
    container(container, place) {
      for (const entry of container.entries) present.add(nameOf(entry));
      for (const entry of select(container)) {
        if (Atomics.load(stop, 0)) throw new Error("interrupted");
        const format = formatOf(entry);
        const image = publicImage(file, describeEntry(entry, container, place, format));
        const name = outDir === undefined ? output : `${outDir.replace(/\/$/, "")}/${nameFor(image)}`;
        images.push({ ...image, output: name ?? null });
        if (outDir === undefined && !bundle && images.length > 1) continue;
        const contents = withEntry(entry, place, (range) => imageBytes(range, format), spare);
        const match = { id: bundleIdOf(entry), contents, comment: container.comment };
        if (outDir === undefined || name === undefined) matches.push(match);
        else {
          if (images.length === 1) makeUserFolder(user, outDir);
          // A link of this name is replaced, as it could lead out of the folder.
          writeOutput(user, name, bundle ? bundleOf([match]) : [contents]);
        }
      }
    },
  });
  if (errors.length > 0) throw new UserError(unique(errors).map(oneLine).join("\n"));
  if (present.size === 0) throw new UserError(`${file}: holds no device code`);
  if (images.length === 0)
    throw new UserError(`${file}: no image matches; it holds ${oneLine(listSome([...present], MAX_LISTED))}`);
  if (outDir !== undefined) return { images, bytes: null };
  if (images.length > 1 && !bundle) throw severalMatch(file, images);

  const pieces = bundle ? bundleOf(matches) : matches.map(({ contents }) => contents);
  if (output === undefined) return { images, bytes: joinForCaller(pieces) };
  writeUserFile(user, output, pieces);
  return { images, bytes: null };
}

const extractInPool = pooled(import.meta.url, extractHere);

export function extractImages(request: ExtractParams, user: User, signal?: AbortSignal): Promise<ExtractResult> {
  return withStopFlag(signal, (stop) => extractInPool(request, user, stop));
}
