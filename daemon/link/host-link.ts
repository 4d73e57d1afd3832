import { rmSync } from "node:fs";
import { basename, dirname } from "node:path";
import { digestFileInPool } from "../cache/file-digests.js";
import type { Workshop } from "../device/workshop.js";
import { OFFLOAD_SECTION } from "../images/offload-binary.js";
import { hasOption, type LinkerLine, valuesOf } from "../inputs/linker-line.js";
import type { ResolvedInputs } from "../inputs/resolve.js";
import { fitCommandLine } from "../inputs/response-files.js";
import type { Caller } from "../system/caller.js";
import { unique } from "../system/collections.js";
import { UserError } from "../system/errors.js";
import { inFolder } from "../system/files.js";
import { describeFailure, succeeded } from "../system/processes.js";
import type { Scratch } from "../system/scratch.js";
import { findTool } from "../toolchain/toolchain.js";
import { entrySectionOf, type WrappedKind } from "../wrap/registration-source.js";

/** The user's own command, word for word, with our objects ahead of every input and of the options that govern them. */
export function hostCommand(line: LinkerLine, wrappers: readonly string[]): string[] {
  const words = line.options.flatMap((option) => option.words);
  const lead = line.options[0]?.name === "flavor" ? 2 : 0;
  // Nothing refers to an entry but the section's start and stop symbols, which by default lld does not count.
  const dropsEntries =
    hasOption(line, "gc-sections") && (line.flavour === "lld" || valuesOf(line, "z").includes("start-stop-gc"));
  const keepEntries = dropsEntries && wrappers.length > 0 ? ["-z", "nostart-stop-gc"] : [];
  return [line.linker, ...words.slice(0, lead), ...wrappers, ...words.slice(lead), ...keepEntries];
}

/** The host line's libraries, as clang arguments for the link of an image that runs on the host. */
export function hostLibraries(line: LinkerLine, inputs: ResolvedInputs): string[] {
  const libraries = new Set(
    inputs.files.flatMap(({ name, contents }) => (["archive", "shared"].includes(contents.kind) ? name : [])),
  );
  const passed = line.options.flatMap(({ name, value = "", words }) => {
    if (name === "library-path") return `-L${value}`;
    if (name === "library") return `-l${value}`;
    if (name === "") return libraries.has(value) ? ["-Xlinker", value] : [];
    return /^(rpath|B(static|dynamic)|(start|end)-group|(push|pop)-state)$/.test(name)
      ? words.flatMap((word) => ["-Xlinker", word])
      : [];
  });
  return [...passed, "-Wl,-Bdynamic"];
}

export async function runInCaller(argv: readonly string[], caller: Caller, scratch: Scratch): Promise<void> {
  const result = await caller.run(fitCommandLine(argv, () => scratch.newFolder()));
  if (result.error) throw new UserError(`cannot run ${argv[0]}: ${result.error}`);
  if (!succeeded(result)) throw new UserError(`${basename(argv[0] ?? "")} ${describeFailure(result)}`);
}

/**
 * After `-r` the output's device code is finished. Its inputs' device code must go, and its entries
 * must get a section of their own, or a later link would register them with the wrong images.
 */
export async function sealRelocatable(
  output: string,
  kinds: readonly WrappedKind[],
  caller: Caller,
  shop: Workshop,
): Promise<void> {
  const path = inFolder(caller.cwd, output);
  try {
    const suffix = (await digestFileInPool(path)).digest.slice(0, 16);
    const renames = unique(kinds.map((kind) => entrySectionOf(kind, shop.toolchain))).flatMap((section) => [
      `--rename-section=${section}=${section}_${suffix}`,
      ...["__start_", "__stop_"].map((edge) => `--redefine-sym=${edge}${section}=${edge}${section}_${suffix}`),
    ]);
    const removals = [OFFLOAD_SECTION, "__CLANG_OFFLOAD_BUNDLE__*"].map((section) => `--remove-section=${section}`);
    const argv = [
      findTool("llvm-objcopy", dirname(shop.toolchain.clang), caller),
      "--wildcard",
      ...removals,
      ...renames,
      path,
    ];
    shop.echo(argv);
    await runInCaller(argv, caller, shop.scratch);
  } catch (error) {
    rmSync(path, { force: true });
    throw error;
  }
}
