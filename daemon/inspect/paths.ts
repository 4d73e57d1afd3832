import { readdir } from "node:fs/promises";
import { describeError, UserError } from "../system/errors.js";
import { inFolder, isFile, realPathIfAny, statIfAny } from "../system/files.js";
import { compareText } from "../system/text.js";

export interface NamedFile {
  /** As the user would write it. */
  readonly name: string;
  readonly path: string;
}

/** Paths such as /dev/stdin would mean the daemon's own descriptors. */
export function resolveUserPath(cwd: string, name: string): string {
  if (/^\/(dev\/(fd\/|std(in|out|err)$)|proc\/self\/)/.test(name))
    throw new UserError(`${name}: only the calling process can open it; use a file`);
  return inFolder(cwd, name);
}

/** Each folder stands for the files below it. Links to folders are not followed, and a file counts once. */
export async function expandPaths(
  cwd: string,
  names: readonly string[],
  signal?: AbortSignal,
): Promise<{ files: NamedFile[]; errors: string[] }> {
  const files: NamedFile[] = [];
  const errors: string[] = [];

  async function addFolder(folder: NamedFile, links: NamedFile[]): Promise<void> {
    signal?.throwIfAborted();
    const entries = await readdir(folder.path, { withFileTypes: true }).catch((error) => {
      errors.push(`${folder.name}: ${describeError(error)}`);
      return [];
    });
    for (const entry of entries.sort((a, b) => compareText(a.name, b.name))) {
      const file = { name: `${folder.name.replace(/\/$/, "")}/${entry.name}`, path: `${folder.path}/${entry.name}` };
      if (entry.isDirectory()) await addFolder(file, links);
      else if (entry.isFile()) files.push(file);
      else if (entry.isSymbolicLink() && isFile(file.path)) links.push(file);
    }
  }

  for (const name of names) {
    const path = resolveUserPath(cwd, name);
    if (!statIfAny(path)?.isDirectory()) {
      files.push({ name, path });
      continue;
    }
    const links: NamedFile[] = [];
    const root = realPathIfAny(path) ?? path;
    await addFolder({ name, path: root }, links);
    const byTarget = new Map(links.map((link) => [realPathIfAny(link.path) ?? link.path, link]));
    for (const [target, link] of byTarget) if (!target.startsWith(`${root}/`)) files.push(link);
  }
  return { files, errors };
}
