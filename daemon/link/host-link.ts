import { rmSync } from "node:fs";
import { basename, dirname } from "node:path";
import type { Ending } from "../../client/protocol.js";
import { digestFileInPool } from "../cache/file-digests.js";
import type { Workshop } from "../device/workshop.js";
import { BUNDLE_MAGIC } from "../images/identify.js";
import { OFFLOAD_SECTION } from "../images/offload-binary.js";
import { hasOption, type LinkerLine, valuesOf } from "../inputs/linker-line.js";
import { fitCommandLine, needsResponseFile } from "../inputs/response-files.js";
import { allInOrder, unique } from "../system/collections.js";
import { UserError } from "../system/errors.js";
import { inFolder } from "../system/files.js";
import { describeFailure, succeeded } from "../system/processes.js";
import { findTool } from "../toolchain/toolchain.js";
import { entrySectionOf } from "../wrap/registration-source.js";
import { completeDependencyFile } from "./dependency-file.js";
import type { DevicePlan } from "./device-plan.js";
import type { LinkRequest } from "./request.js";
import { echoFor } from "./side-outputs.js";

export const SUCCESS: Ending = { type: "exit", status: 0 };

/** The user's own command, word for word, with our objects ahead of every input and of the options that govern them. */
function hostCommand(line: LinkerLine, wrappers: readonly string[]): string[] {
  const words = line.options.flatMap((option) => option.words);
  const lead = line.options[0]?.name === "flavor" ? 2 : 0;
  // Nothing refers to an entry but the section's start and stop symbols, which by default lld does not count.
  const dropsEntries =
    hasOption(line, "gc-sections") && (line.flavour === "lld" || valuesOf(line, "z").includes("start-stop-gc"));
  const keepEntries = dropsEntries && wrappers.length > 0 ? ["-z", "nostart-stop-gc"] : [];
  return [line.linker].concat(words.slice(0, lead), wrappers, words.slice(lead), keepEntries);
}

async function runInCaller(argv: readonly string[], { caller, scratch }: LinkRequest): Promise<void> {
  const result = await caller.run(fitCommandLine(argv, () => scratch.newFolder()));
  if (result.error) throw new UserError(`cannot run ${argv[0]}: ${result.error}`);
  if (!succeeded(result)) throw new UserError(`${basename(argv[0] ?? "")} ${describeFailure(result)}`);
}

/**
 * After `-r` the output's device code is finished. Its inputs' device code must go, and its entries
 * must get a section of their own, or a later link would register them with the wrong images.
 */
async function sealRelocatable(request: LinkRequest, { kinds }: DevicePlan, shop: Workshop): Promise<void> {
  const path = inFolder(shop.cwd, request.command.output);
  try {
    const suffix = (await digestFileInPool(path)).digest.slice(0, 16);
    const renames = unique(kinds.map((kind) => entrySectionOf(kind, shop.toolchain))).flatMap((section) => [
      `--rename-section=${section}=${section}_${suffix}`,
      ...["__start_", "__stop_"].map((edge) => `--redefine-sym=${edge}${section}=${edge}${section}_${suffix}`),
    ]);
    const argv = [
      findTool("llvm-objcopy", dirname(shop.toolchain.clang), shop),
      "--wildcard",
      ...[OFFLOAD_SECTION, `${BUNDLE_MAGIC}*`].map((section) => `--remove-section=${section}`),
      ...["__hip_fatbin*", "__hip_gpubin_handle*"].map((symbol) => `--localize-symbol=${symbol}`),
      ...renames,
      path,
    ];
    shop.echo(argv);
    await runInCaller(argv, request);
  } catch (error) {
    rmSync(path, { force: true });
    throw error;
  }
}

export async function linkHost(
  wrappers: readonly string[],
  request: LinkRequest,
  plan: DevicePlan,
  shop: Workshop,
): Promise<void> {
  const argv = hostCommand(plan.host, wrappers);
  shop.echo(argv);
  // What was costly to make goes to disk while the host linker runs.
  await allInOrder([runInCaller(argv, request), shop.cache.flushPacked()]);
  if (hasOption(plan.host, "relocatable")) await sealRelocatable(request, plan, shop);
  completeDependencyFile(request, plan, wrappers);
}

/** For `--dry-run`. */
export function rehearseHostLink({ command }: LinkRequest, { host, kinds }: DevicePlan, shop: Workshop): void {
  const wrappers = kinds.map((kind) => `<${kind}-wrapper>`);
  if (!command.emitsBundleOnly) shop.echo(hostCommand(host, wrappers));
}

/** With no device code the launcher becomes the host linker. */
export async function passThrough(request: LinkRequest): Promise<Ending> {
  const { command, caller } = request;
  if (command.emitsBundleOnly) return SUCCESS;
  const argv = hostCommand(command.host, []);
  echoFor(command, caller)(argv);
  if (command.isDryRun) return SUCCESS;
  if (!needsResponseFile(argv)) return { type: "exec", argv };
  await runInCaller(argv, request);
  return SUCCESS;
}
