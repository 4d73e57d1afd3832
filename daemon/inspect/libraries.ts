/** Finds the shared libraries that a program would load, by glibc's rules and without running it. */

import { basename, dirname } from "node:path";
import type { DynamicNeeds } from "../images/dynamic.js";
import { readElfHeader } from "../images/elf.js";
import { withOpenFile } from "../images/walk.js";
import { getOrCreate, groupBy, required, unique } from "../system/collections.js";
import { FileMemo } from "../system/file-memo.js";
import { findProgram, inFolder, isFile, realPathIfAny, realPathOf } from "../system/files.js";
import { fingerprintOf } from "../system/fingerprint.js";
import { runTool, type Surroundings } from "../system/processes.js";
import { inSlice } from "../system/slices.js";
import { type Listing, listingsOf } from "./listing.js";
import type { NamedFile } from "./paths.js";

interface Library extends NamedFile {
  readonly realPath: string;
  readonly listing: Listing;
}

export interface LoadedFile extends Library {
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
  const origin = dirname(file.neededBy ? file.path : file.realPath);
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

/** Looks each place and each library up once, as the files of a folder mostly need the same few. */
class Finder {
  private readonly suitability = new Map<string, boolean>();
  private readonly libraries = new Map<string, Library>();

  constructor(private readonly cache: ReadonlyMap<string, string[][]> | undefined) {}

  /** The places in which the loader looks for a plain name, in order. */
  placesOf(library: string, folders: readonly string[]): string[] {
    return [
      ...folders.map((folder) => `${folder}/${library}`),
      ...(this.cache?.get(library) ?? []).map(([, path = ""]) => path),
      ...DEFAULT_FOLDERS.map((folder) => `${folder}/${library}`),
    ];
  }

  firstFor(machine: number, paths: readonly string[]): string | undefined {
    return paths.find((path) => getOrCreate(this.suitability, `${machine} ${path}`, () => suits(path, machine)));
  }

  async read(paths: readonly string[]): Promise<Library[]> {
    const unread = paths.filter((path) => !this.libraries.has(path));
    for (const [index, listing] of (await listingsOf(unread, "labels")).entries()) {
      const path = required(unread[index]);
      const name = `${realPathIfAny(dirname(path))}/${basename(path)}`;
      this.libraries.set(path, { name, path, realPath: realPathOf(path), listing });
    }
    return paths.map((path) => required(this.libraries.get(path)));
  }
}

/** Breadth first, and a name that the program has loaded is not searched for again. */
async function closureOf(
  root: LoadedFile,
  finder: Finder,
  surroundings: Surroundings,
  onMissing: (library: string, file: LoadedFile) => void,
): Promise<LoadedFile[]> {
  const names = new Set([root.listing.needs?.soname]);
  const queue = [root];
  for (const file of queue) {
    const { needs } = file.listing;
    const wanted = unique(needs?.libraries ?? []).filter((name) => !names.has(name));
    if (!needs || wanted.length === 0) continue;
    const folders = searchFolders(file, needs, surroundings);
    const paths = wanted.flatMap((library) => {
      names.add(library);
      const places = library.includes("/")
        ? expandFolders(library, file, surroundings.cwd)
        : finder.placesOf(library, folders);
      const path = finder.firstFor(needs.machine, places);
      if (!path) onMissing(library, file);
      return path ?? [];
    });
    for (const library of await finder.read(paths)) queue.push({ ...library, neededBy: file });
  }
  return queue;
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
    (file, index): LoadedFile => ({
      ...file,
      realPath: realPathOf(file.path),
      listing: required(listings[index]),
      neededBy: undefined,
    }),
  );
  const programs = roots.filter(({ listing }) => listing.needs);
  const finder = new Finder(programs.length > 0 ? (await loaderCache.getAll([LOADER_CACHE]))[0]?.value : undefined);
  const givenNames = new Set(roots.flatMap(({ name, listing }) => [basename(name), listing.needs?.soname]));
  const errors = new Set<string>();
  const onMissing = (library: string, file: LoadedFile): void => {
    if (!givenNames.has(library) && !RUNTIME_LIBRARY.test(library))
      errors.add(`${file.name}: cannot find ${library}, which it needs; add its folder to LD_LIBRARY_PATH`);
  };

  const loaded = new Map(roots.map((root) => [root.realPath, root]));
  for (const program of programs) {
    surroundings.signal.throwIfAborted();
    for (const file of await inSlice(() => closureOf(program, finder, surroundings, onMissing)))
      if (!loaded.has(file.realPath)) loaded.set(file.realPath, file);
  }
  return { loaded: [...loaded.values()], errors: [...errors] };
}
