/** All that a device link reads beside its inputs, and whether its result may be stored. */

import { basename } from "node:path";
import { type DigestedFile, digestOfFile } from "../cache/file-digests.js";
import { type InputFile, resolveInputs } from "../inputs/resolve.js";
import { allInOrder, unique } from "../system/collections.js";
import { InputChanged } from "../system/errors.js";
import { inFolder, isFile } from "../system/files.js";
import { isUnchanged } from "../system/fingerprint.js";
import { identifyTool } from "../toolchain/tool-identity.js";
import type { DeviceCommand } from "./linker-command.js";
import type { Workshop } from "./workshop.js";

export interface Dependencies {
  /** The libraries, objects and scripts on the linker's line. */
  readonly libraries: readonly InputFile[];
  readonly files: readonly DigestedFile[];
  /** Equal for two links only if the same inputs would give them the same image. Where the tools and libraries lie is no part of it. */
  readonly identity: unknown;
  readonly toolIdentities: Readonly<Record<"linker" | "ptxas" | "nvlink", readonly string[] | undefined>>;
  /** The paths that a whole-program link writes into its image: nvlink records its command line. */
  readonly recordedPaths: readonly string[];
  /** An option whose effect a stored image would not repeat. */
  readonly sideEffect: string | undefined;
}

const WRITES_FILES =
  /^--?(plugin-opt=)?-?(save-temps|Map|dependency-file|reproduce|time-trace|why-extract|print-archive-stats|(opt|lto-pass|pass)-remarks-(file|output)|stats-file|dwo_dir|(lto-)?obj-path|info-output-file|dump-callgraph|register-link-binaries|dot-|keep$|time=)/;
/** Their value names no file that is read, or one that `resolveInputs` finds. */
const NAMES_NO_INPUT = new Set([
  "",
  "output",
  "library",
  "library-path",
  "script",
  "rpath",
  "soname",
  "m",
  "z",
  "arch",
]);
/** They only say where to find what the identity holds by its contents. */
const ONLY_LOCATES = new Set(["library-path", "plugin", "cuda-path", "ptxas-path", "thinlto-cache-dir"]);
const LINKER_VARIABLES = ["LD_RUN_PATH", "LDEMULATION", "GNUTARGET", "LLD_VERSION", "PTXAS_FLAGS", "NVLINK_FLAGS"];

/** A plug-in, a version script, a profile: any option may name a file, so each value is tried as one. */
function filesNamedByOptions({ line, cuda }: DeviceCommand, cwd: string): string[] {
  const values = [
    ...line.options.flatMap(({ name, value }) => (value && !NAMES_NO_INPUT.has(name) ? value : [])),
    ...(cuda?.ptxas.slice(1) ?? []),
  ];
  const candidates = values.flatMap((value) => [value, value.slice(value.lastIndexOf("=") + 1)]);
  return unique(candidates)
    .map((value) => inFolder(cwd, value))
    .filter(isFile);
}

function withoutPlaces({ line }: DeviceCommand, libraries: readonly InputFile[]): unknown[] {
  // A shared library with no soname is recorded by the path that it was given as.
  const movable = new Set(libraries.flatMap(({ name, contents }) => (contents.kind === "shared" ? [] : name)));
  return line.options.flatMap(({ name, value = "", words }) => {
    if (ONLY_LOCATES.has(name)) return [];
    return name === "" && movable.has(value) ? basename(value) : words;
  });
}

export async function findDependencies(command: DeviceCommand, shop: Workshop): Promise<Dependencies> {
  const { argv, line, cuda } = command;
  const sideEffect = [...argv, ...(cuda?.ptxas ?? [])].find((arg) => WRITES_FILES.test(arg));
  const [linker, ptxas, nvlink] = await allInOrder(
    [line.linker, cuda?.ptxas[0], cuda?.nvlink].map((tool) =>
      tool ? identifyTool(inFolder(shop.cwd, tool), shop) : undefined,
    ),
  );
  const toolIdentities = { linker, ptxas, nvlink };
  const { files: libraries } = await resolveInputs(line, shop);
  const paths = libraries.flatMap(({ fingerprints }) => fingerprints.map(({ path }) => path));
  const files = await allInOrder(
    [...paths, ...filesNamedByOptions(command, shop.cwd)].map((path) => digestOfFile(shop.cache, path)),
  );
  const identity = [
    withoutPlaces(command, libraries),
    cuda?.ptxas.slice(1),
    toolIdentities,
    files.map(({ digest }) => digest),
    LINKER_VARIABLES.map((name) => shop.env[name]),
  ];
  return { libraries, files, identity, toolIdentities, recordedPaths: cuda ? argv.slice(1) : [], sideEffect };
}

/** A library that changed during the link would leave a new image under an old key. */
export async function verifyUnchanged({ files, sideEffect }: Dependencies, shop: Workshop): Promise<void> {
  if (sideEffect) return;
  for (const { digest, fingerprint } of files) {
    const isSame = fingerprint.isTrusted
      ? isUnchanged(fingerprint)
      : (await digestOfFile(shop.cache, fingerprint.path)).digest === digest;
    if (!isSame) throw new InputChanged(fingerprint.path);
  }
}
