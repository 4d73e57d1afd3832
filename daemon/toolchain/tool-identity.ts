import { basename, dirname } from "node:path";
import { digestOfFile } from "../cache/file-digests.js";
import { readStart } from "../images/range.js";
import { withOpenFile } from "../images/walk.js";
import { allInOrder } from "../system/collections.js";
import { UserError } from "../system/errors.js";
import { isFile, searchPathOf } from "../system/files.js";
import { runTool } from "../system/processes.js";
import { type ProbeContext, probe } from "./probe.js";
import { clangVersion } from "./toolchain.js";

/** The libraries that hold a tool's own logic, as against the C library's. */
const TOOLCHAIN_LIBRARY = /^lib(LLVM|LTO|clang|lld|bfd)/;

interface Linkage {
  readonly libraries: string[];
  readonly isScript: boolean;
}

/** The dynamic loader says what it would load, as it does for ldd. A static program just prints its version. */
function linkageOf(tool: string, context: ProbeContext): Promise<Linkage> {
  return probe(context, { argv: [tool, "--version"], extraEnv: { LD_TRACE_LOADED_OBJECTS: "1" } }, ({ stdout }) => {
    const loaded = [...stdout.matchAll(/^\s*\S+ => (.+) \(0x[0-9a-f]+\)$/gm)].map(([, path = ""]) => path);
    const libraries = loaded.filter((path) => TOOLCHAIN_LIBRARY.test(basename(path)));
    // A library that appears in one of these folders may be loaded in the place of today's.
    const rivals = searchPathOf(context.env.LD_LIBRARY_PATH, context.cwd).flatMap((folder) =>
      libraries.map((path) => `${folder}/${basename(path)}`),
    );
    const witnesses = ["/etc/ld.so.cache", ...libraries, ...rivals];
    return { value: { libraries, isScript: startsWithShebang(tool) }, witnesses };
  });
}

function startsWithShebang(path: string): boolean {
  return withOpenFile(path, (range) => readStart(range, 2).toString() === "#!");
}

/** The one that clang loads. A toolchain that has LLVM linked into each program may still ship one. */
export async function findLibLlvm(clang: string, context: ProbeContext): Promise<string | undefined> {
  const loaded = (await linkageOf(clang, context)).libraries.find((path) => /^libLLVM[-.]/.test(basename(path)));
  if (loaded) return loaded;
  const name = `libLLVM-${await clangVersion(clang, context)}.so`;
  return ["lib", "lib64"].map((folder) => `${dirname(dirname(clang))}/${folder}/${name}`).find(isFile);
}

export async function identifyLibLlvm(
  clang: string,
  context: ProbeContext,
): Promise<{ library: string; digest: string } | undefined> {
  const library = await findLibLlvm(clang, context);
  return library ? { library, digest: (await digestOfFile(context.cache, library)).digest } : undefined;
}

/** Changes whenever the tool's behaviour may, and is the same on another machine with the same tool. */
export async function identifyTool(tool: string, context: ProbeContext): Promise<string[]> {
  if (!isFile(tool)) throw new UserError(`cannot find ${tool}`);
  const { libraries, isScript } = await linkageOf(tool, context);
  const files = await allInOrder([tool, ...libraries].map((path) => digestOfFile(context.cache, path)));
  // The program behind a script can change with no sign in the script.
  const version = isScript ? [(await runTool([tool, "--version"], context)).stdout] : [];
  return [...files.map(({ digest }) => digest), ...version];
}
