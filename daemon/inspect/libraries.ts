/** Finds the shared libraries that a program would load, by glibc's rules and without running it. */

import { basename, dirname } from "node:path";
import type { DynamicNeeds } from "../images/dynamic.js";
import { readElfHeader } from "../images/elf.js";
import { withOpenFile } from "../images/walk.js";
import { getOrCreate, groupBy, required } from "../system/collections.js";
import { FileMemo } from "../system/file-memo.js";
import { findProgram, inFolder, isFile, realPathIfAny } from "../system/files.js";
import { fingerprintOf } from "../system/fingerprint.js";
import { runTool, type Surroundings } from "../system/processes.js";
import { type Listing, listingsOf } from "./listing.js";
import type { NamedFile } from "./paths.js";

export interface LoadedFile extends NamedFile {
  readonly listing: Listing;
  readonly neededBy: LoadedFile | undefined;
}

const LOADER_CACHE = "/etc/ld.so.cache";
const DEFAULT_FOLDERS = ["/lib64", "/usr/lib64", "/lib", "/usr/lib"];
const LIB_EXPANSIONS = ["lib64", "lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"];
/** Drivers and runtimes hold no kernels of the program's, and a machine with no GPU often lacks them. */
const RUNTIME_LIBRARY = /^lib(cuda|cudart|nvidia-ml|amdhip64|hsa-runtime64|omp|omptarget|LLVMOffload)\.so/;

/** The cache's format is glibc's own affair, so its own tool reads it. */
const loaderCache = new FileMemo<Map<string, string[][]>>(async () => {
  const fingerprints = [fingerprintOf(LOADER_CACHE)];
  const tool = findProgram("ldconfig", ["/sbin", "/usr/sbin", "/usr/bin"]);
  const listed =
    tool && (await runTool([tool, "-p"], { cwd: "/", env: {}, signal: new AbortController().signal })).stdout;
  const lines = [...(listed ?? "").matchAll(/^\t(\S+) \(.*\) => (.*)$/gm)].map((line) => line.slice(1));
  return [{ value: groupBy(lines, ([name = ""]) => name), fingerprints, weight: 200 * lines.length }];
});

/** $ORIGIN is where a program really is, but where a library was found. */
function expandFolders(list: string | undefined, file: LoadedFile, cwd: string): string[] {
  if (!list) return [];
  const origin = dirname(file.neededBy ? file.path : (realPathIfAny(file.path) ?? file.path));
  return list
    .split(":")
    .flatMap((folder) =>
      /\$\{?LIB\b/.test(folder) ? LIB_EXPANSIONS.map((lib) => folder.replace(/\$(LIB\b|\{LIB\})/g, lib)) : folder,
    )
    .map((folder) =>
      inFolder(
        cwd,
        folder.replace(/\$(ORIGIN\b|\{ORIGIN\})/g, () => origin),
      ),
    );
}

/** An RPATH also serves the libraries below its file. A RUNPATH does not, and puts every RPATH out of use. */
function searchFolders(file: LoadedFile, needs: DynamicNeeds, { cwd, env }: Surroundings): string[] {
  const chain: LoadedFile[] = [];
  for (let link: LoadedFile | undefined = file; link; link = link.neededBy) chain.push(link);
  const withRpath =
    needs.runpath === undefined ? chain.filter(({ listing }) => listing.needs?.runpath === undefined) : [];
  return [
    ...withRpath.flatMap((link) => expandFolders(link.listing.needs?.rpath, link, cwd)),
    ...expandFolders(env.LD_LIBRARY_PATH?.replaceAll(";", ":"), chain.at(-1) ?? file, cwd),
    ...expandFolders(needs.runpath, file, cwd),
  ];
}

/** The loader passes over a library for another machine. A corrupt one is taken, so that it gets reported. */
function suits(path: string, machine: number): boolean {
  try {
    return isFile(path) && withOpenFile(path, readElfHeader).machine === machine;
  } catch {
    return true;
  }
}

/** The files themselves, then every library that any of them loads, each once. */
export async function withLibraries(
  files: readonly NamedFile[],
  surroundings: Surroundings,
): Promise<{ loaded: LoadedFile[]; errors: string[] }> {
  const listings = await listingsOf(
    files.map(({ path }) => path),
    "labels",
    surroundings.signal,
  );
  const roots = files.map(
    (file, index): LoadedFile => ({ ...file, listing: required(listings[index]), neededBy: undefined }),
  );
  const givenNames = new Set(roots.flatMap(({ name, listing }) => [basename(name), listing.needs?.soname]));
  const loaded = new Map(roots.map((root) => [realPathIfAny(root.path) ?? root.path, root]));
  const errors = new Set<string>();
  const cache = roots.some(({ listing }) => listing.needs)
    ? (await loaderCache.getAll([LOADER_CACHE]))[0]?.value
    : undefined;
  const suitability = new Map<string, boolean>();

  function locate(
    library: string,
    file: LoadedFile,
    needs: DynamicNeeds,
    folders: readonly string[],
  ): string | undefined {
    const candidates = library.includes("/")
      ? expandFolders(library, file, surroundings.cwd)
      : [
          ...folders.map((folder) => `${folder}/${library}`),
          ...(cache?.get(library) ?? []).map(([, path = ""]) => path),
          ...DEFAULT_FOLDERS.map((folder) => `${folder}/${library}`),
        ];
    return candidates.find((path) =>
      getOrCreate(suitability, `${needs.machine} ${path}`, () => suits(path, needs.machine)),
    );
  }

  for (const root of roots) {
    // Breadth first, and a name that one program has loaded is not searched for again.
    const names = new Set([root.listing.needs?.soname]);
    const queue = [root];
    for (const file of queue) {
      const { needs } = file.listing;
      if (!needs) continue;
      const folders = searchFolders(file, needs, surroundings);
      const paths: string[] = [];
      for (const library of needs.libraries.filter((name) => !names.has(name))) {
        names.add(library);
        const path = locate(library, file, needs, folders);
        if (path) paths.push(path);
        else if (!givenNames.has(library) && !RUNTIME_LIBRARY.test(library))
          errors.add(`${file.name}: cannot find ${library}, which it needs; add its folder to LD_LIBRARY_PATH`);
      }
      for (const [index, listing] of (await listingsOf(paths, "labels")).entries()) {
        const path = required(paths[index]);
        const realPath = realPathIfAny(path) ?? path;
        const library = { name: `${realPathIfAny(dirname(path))}/${basename(path)}`, path, listing, neededBy: file };
        queue.push(library);
        if (!loaded.has(realPath)) loaded.set(realPath, library);
      }
    }
  }
  return { loaded: [...loaded.values()], errors: [...errors] };
}
