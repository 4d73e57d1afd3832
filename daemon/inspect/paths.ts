import { lstatSync, readlinkSync } from "node:fs";
import { dirname, normalize } from "node:path";
import { SIEVE } from "../images/sieve.js";
import { addon } from "../system/addon.js";
import { describeError, UserError } from "../system/errors.js";
import { inFolder, isFile, realPathOf, statIfAny } from "../system/files.js";
import { pooled } from "../system/pool.js";
import { compareText } from "../system/text.js";
import { withStopFlag } from "./stop-flag.js";

export interface NamedFile {
  /** As the user would write it. */
  readonly name: string;
  readonly path: string;
}

export interface Expansion {
  readonly files: NamedFile[];
  readonly errors: string[];
}

const OWN_DESCRIPTORS = /^\/(dev\/(fd\/|std(in|out|err)$)|proc\/(thread-)?self\/)/;
const MAX_LINKS = 40;

/** Paths such as /dev/stdout would mean the daemon's own descriptors, also at the end of a link. */
function leadsToOwnProcess(path: string, linkCount = 0): boolean {
  if (OWN_DESCRIPTORS.test(normalize(path))) return true;
  try {
    if (linkCount === MAX_LINKS || !lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink()) return false;
    return leadsToOwnProcess(inFolder(dirname(path), readlinkSync(path)), linkCount + 1);
  } catch {
    // Whoever opens it reports the cause.
    return false;
  }
}

export function resolveUserPath(cwd: string, name: string): string {
  // As from a shell variable that is not set. Joined to another part, it would mean this folder or the root.
  if (name === "") throw new UserError("a file or folder has an empty name");
  const path = inFolder(cwd, name);
  if (leadsToOwnProcess(path)) throw new UserError(`${name}: only the calling process can open it; use a file`);
  return path;
}

/** Keeps a folder's files together. */
function comparePaths(a: string, b: string): number {
  return compareText(a.replaceAll("/", "\0"), b.replaceAll("/", "\0"));
}

/** Links to folders are not followed, and a file counts once. */
function expandFolder(folder: NamedFile, stop: Uint8Array): Expansion {
  const realPath = realPathOf(folder.path);
  const { files, links, failures } = addon.siftFolder(realPath, SIEVE, stop);
  const [stem, root] = [folder.name.replace(/\/$/, ""), realPath.replace(/\/$/, "")];
  const fileLinks = links.filter((link) => isFile(root + link)).sort(comparePaths);
  const byTarget = new Map(fileLinks.map((link) => [realPathOf(root + link), link]));
  const outward = [...byTarget].flatMap(([target, link]) => (target.startsWith(`${root}/`) ? [] : link));
  return {
    files: [...files.sort(comparePaths), ...outward].map((rest) => ({ name: stem + rest, path: root + rest })),
    errors: failures
      .map(({ path, errno }) => `${stem + path}: ${describeError(Object.assign(new Error(), { errno }))}`)
      .sort(comparePaths),
  };
}

const expandInPool = pooled(import.meta.url, expandFolder);

/** Each folder stands for those of the files below it that may hold device code. */
export async function expandPaths(cwd: string, names: readonly string[], signal?: AbortSignal): Promise<Expansion> {
  const parts: Expansion[] = [];
  for (const name of names) {
    const named = { name, path: resolveUserPath(cwd, name) };
    const isFolder = statIfAny(named.path)?.isDirectory();
    parts.push(
      isFolder ? await withStopFlag(signal, (stop) => expandInPool(named, stop)) : { files: [named], errors: [] },
    );
  }
  return { files: parts.flatMap(({ files }) => files), errors: parts.flatMap(({ errors }) => errors) };
}
