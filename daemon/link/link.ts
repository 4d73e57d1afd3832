/** One link, from the wrapper's command to the host linker's output. */

import type { Ending } from "../../client/protocol.js";
import { withFiles } from "../device/linker-command.js";
import type { Workshop } from "../device/workshop.js";
import { hasOption, valuesOf } from "../inputs/linker-line.js";
import { needsResponseFile } from "../inputs/response-files.js";
import type { Caller } from "../system/caller.js";
import { allInOrder, required, unique } from "../system/collections.js";
import { blaming, Handoff, UserError } from "../system/errors.js";
import { writeOutput, writePieces } from "../system/files.js";
import { Lane } from "../system/scheduler.js";
import type { Scratch } from "../system/scratch.js";
import { readSettings } from "../system/settings.js";
import { printable } from "../system/text.js";
import type { Timeline } from "../system/timeline.js";
import { compareTargets, familyOf } from "../targets/target.js";
import { loadToolchain, locateClang } from "../toolchain/toolchain.js";
import { type Bundle, bundleImages, type FinishedImage } from "../wrap/bundles.js";
import { isWrappedKind, type WrappedKind } from "../wrap/registration-source.js";
import { wrapBundle, wrapperTemplate } from "../wrap/wrapper-object.js";
import type { WrapperCommand } from "./arguments.js";
import { completeDependencyFile } from "./dependency-file.js";
import type { DeviceImageResult } from "./device-image.js";
import { commandFor, linkDevices } from "./device-links.js";
import { type DevicePlan, planDeviceLinks, verifyInputsUnchanged } from "./device-plan.js";
import { missingArchWarnings } from "./groups.js";
import { hostCommand, runInCaller, sealRelocatable } from "./host-link.js";
import { underJobserver } from "./jobserver.js";
import { readOverrideImage } from "./override-images.js";
import type { Services } from "./services.js";
import { echoFor, keepFor } from "./side-outputs.js";
import { refuseMismatchedVersions } from "./versions.js";

export interface LinkRequest {
  readonly command: WrapperCommand;
  readonly caller: Caller;
  readonly services: Services;
  readonly scratch: Scratch;
  readonly timeline: Timeline;
  /** Filled in as soon as they are linked, for the report. */
  readonly images: DeviceImageResult[];
}

type ImageOfKinds = FinishedImage & { readonly kinds: readonly string[] };

const BUNDLE_EXTENSIONS: Readonly<Record<WrappedKind, string>> = { openmp: "offload", cuda: "fatbin", hip: "hipfb" };
const SUCCESS: Ending = { type: "exit", status: 0 };

/** Nothing if there is no device code. */
export async function link(request: LinkRequest): Promise<Ending | undefined> {
  const { command, caller, services, timeline } = request;
  const plan = await timeline.step("scan", () =>
    planDeviceLinks(command, { ...surroundingsOf(caller), cache: services.cache }),
  );
  const overrides = command.overrideImages.map((option) => readOverrideImage(option, caller.cwd));
  if (plan.groups.length + overrides.length === 0) return undefined;

  const shop = await timeline.step("find the toolchain", () => openWorkshop(request));
  refuseMismatchedVersions(plan.objects, plan.groups, shop.toolchain);
  for (const warning of missingArchWarnings(plan.groups, plan.objects, command.requestedArchs)) {
    caller.write(2, printable(`offlink: warning: ${warning}\n`));
  }
  if (command.isDryRun) return rehearse(request, plan, shop);

  const kinds = unique([...plan.groups, ...overrides].flatMap((group) => group.kinds))
    .filter(isWrappedKind)
    .sort();
  const imageCount = (kind: WrappedKind): number =>
    [...plan.groups, ...overrides].filter((group) => (group.kinds as string[]).includes(kind)).length;
  const templating = allInOrder(
    (command.emitsBundleOnly ? [] : kinds).map((kind) =>
      wrapperTemplate(kind, imageCount(kind), command.hostTriple, shop),
    ),
  );
  const linking = timeline.step("link the devices", () => linkImages(request, plan, shop));
  await allInOrder<unknown>([linking, templating]);

  const images = [...(await linking), ...overrides].sort((a, b) => compareTargets(a.target, b.target));
  const bundles = await timeline.step("bundle", () => bundleByKind(kinds, images, command, shop));
  if (command.emitsBundleOnly) return emitBundle(bundles, request);

  const templates = await templating;
  const wrappers = await timeline.step("wrap", () => writeWrappers(bundles, templates, plan, request, shop));
  await timeline.step("link the host", () => linkHost(wrappers, kinds, request, shop));
  verifyInputsUnchanged(plan);
  return SUCCESS;
}

/** With no device code the launcher becomes the host linker. */
export async function passThrough({ command, caller, scratch }: LinkRequest): Promise<Ending> {
  if (command.emitsBundleOnly) return SUCCESS;
  const argv = hostCommand(command.host, []);
  echoFor(command, caller)(argv);
  if (command.isDryRun) return SUCCESS;
  if (!needsResponseFile(argv)) return { type: "exec", argv };
  await runInCaller(argv, caller, scratch);
  return SUCCESS;
}

function surroundingsOf({ cwd, env, signal }: Caller): Pick<Caller, "cwd" | "env" | "signal"> {
  return { cwd, env, signal };
}

async function openWorkshop({ command, caller, services, scratch, timeline }: LinkRequest): Promise<Workshop> {
  if (command.unimplemented) throw new Handoff(`offlink does not implement ${command.unimplemented}`);
  if (command.hostTriple && !command.emitsBundleOnly && familyOf(command.hostTriple) !== "host") {
    throw new Handoff(`offlink does not wrap images for ${command.hostTriple}`);
  }
  const context = { ...surroundingsOf(caller), cache: services.cache };
  const settings = readSettings(caller.env);
  const toolchain = await loadToolchain(locateClang(caller), context);
  const lane = new Lane(services.scheduler, settings, caller.signal);
  return {
    ...context,
    toolchain,
    settings,
    lane,
    scratch,
    timeline,
    echo: echoFor(command, caller),
    keep: keepFor(command, caller),
  };
}

async function rehearse({ command }: LinkRequest, plan: DevicePlan, shop: Workshop): Promise<Ending> {
  for (const group of plan.groups) {
    const { argv } = await commandFor(group, command, plan, shop);
    shop.echo(
      withFiles(
        argv,
        group.inputs.map(({ label }) => label),
        "<image>",
      ),
    );
  }
  if (!command.emitsBundleOnly) shop.echo(hostCommand(command.host, ["<wrapper>"]));
  return SUCCESS;
}

async function linkImages(
  { command, caller, images }: LinkRequest,
  plan: DevicePlan,
  shop: Workshop,
): Promise<ImageOfKinds[]> {
  const work = (): ReturnType<typeof linkDevices> => linkDevices(command, plan, shop);
  if (typeof command.jobs === "number") shop.lane.allow(command.jobs);
  const linked = await (command.jobs === "jobserver" ? underJobserver(caller, shop.lane, work) : work());
  if (linked.warnings) caller.write(2, printable(linked.warnings));
  images.splice(0, images.length, ...linked.images);
  return linked.images.map((image) => ({ ...image, kinds: image.group.kinds }));
}

async function bundleByKind(
  kinds: readonly WrappedKind[],
  images: readonly ImageOfKinds[],
  command: WrapperCommand,
  shop: Workshop,
): Promise<Bundle[]> {
  const bundles = await allInOrder(
    kinds.map((kind) =>
      bundleImages(
        kind,
        images.filter((image) => image.kinds.includes(kind)),
        command.bundle,
        shop,
      ),
    ),
  );
  for (const { kind, pieces } of bundles) shop.keep?.(BUNDLE_EXTENSIONS[kind], pieces);
  return bundles;
}

function emitBundle(bundles: readonly Bundle[], { command, caller }: LinkRequest): Ending {
  if (bundles.length > 1)
    throw new UserError(
      `--emit-fatbin-only needs device code of one kind, not ${bundles.map(({ kind }) => kind).join(" and ")}`,
    );
  writeOutput(caller, command.output, required(bundles[0]).pieces);
  return SUCCESS;
}

function writeWrappers(
  bundles: readonly Bundle[],
  templates: readonly Uint8Array[],
  plan: DevicePlan,
  { command }: LinkRequest,
  shop: Workshop,
): string[] {
  const folder = shop.scratch.newFolder();
  const bundleSymbols = unique(plan.objects.flatMap(({ object }) => object.bundleSymbols ?? []));
  return bundles.map((bundle, index) => {
    const pieces = wrapBundle(required(templates[index]), bundle, {
      isRelocatable: hasOption(command.host, "relocatable"),
      bundleSymbols,
    });
    const path = `${folder}/${bundle.kind}.wrapper.o`;
    blaming(`cannot write ${path}`, () => writePieces(path, pieces));
    shop.keep?.(`${bundle.kind}.wrapper.o`, pieces);
    return path;
  });
}

async function linkHost(
  wrappers: readonly string[],
  kinds: readonly WrappedKind[],
  request: LinkRequest,
  shop: Workshop,
): Promise<void> {
  const { command, caller, images } = request;
  const argv = hostCommand(command.host, wrappers);
  shop.echo(argv);
  // The new images go to disk while the host linker runs.
  await allInOrder([runInCaller(argv, caller, shop.scratch), shop.cache.flush()]);
  if (hasOption(command.host, "relocatable")) await sealRelocatable(command.output, kinds, caller, shop);
  for (const path of valuesOf(command.host, "dependency-file").slice(-1)) {
    completeDependencyFile(
      caller,
      path,
      command.output,
      images.flatMap(({ files }) => files),
      wrappers,
    );
  }
}
