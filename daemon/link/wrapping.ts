/** From the linked images to the objects that carry them into the host link. */

import type { Workshop } from "../device/workshop.js";
import { hasOption } from "../inputs/linker-line.js";
import { allInOrder, required, unique } from "../system/collections.js";
import { blaming, UserError } from "../system/errors.js";
import { writeOutput } from "../system/files.js";
import { writeOnSparePages } from "../system/spare-pages.js";
import { compareTargets } from "../targets/target.js";
import { type Bundle, bundleImages, type FinishedImage } from "../wrap/bundles.js";
import type { WrappedKind } from "../wrap/registration-source.js";
import { wrapBundle, wrapperTemplate } from "../wrap/wrapper-object.js";
import type { WrapperCommand } from "./arguments.js";
import type { DevicePlan } from "./device-plan.js";
import type { LinkRequest } from "./request.js";

const BUNDLE_EXTENSIONS: Readonly<Record<WrappedKind, string>> = { openmp: "offload", cuda: "fatbin", hip: "hipfb" };

function ofKind<T extends Pick<FinishedImage, "kinds">>(kind: WrappedKind, images: readonly T[]): T[] {
  return images.filter(({ kinds }) => kinds.includes(kind));
}

/** LLVM 19's entry for a managed variable lacks the pointer that the runtime must set, so the wrapper names it. */
function managedVariablesOf({ objects }: DevicePlan): string[] {
  const names = objects.flatMap(({ object, label, use }) =>
    (use === "unused" ? [] : object.managedVariables).map(({ name, isGlobal }) => {
      if (isGlobal) return name;
      throw new UserError(
        `${label}: LLVM 19's --offload-new-driver leaves no way to register the static __managed__ variable ${name}; ` +
          "give it external linkage, compile this file without that flag, or use LLVM 20 or later",
      );
    }),
  );
  return unique(names).sort();
}

/** A template for each of the plan's kinds, in their order. */
export async function compileRegistration(
  command: WrapperCommand,
  plan: DevicePlan,
  shop: Workshop,
): Promise<Uint8Array[]> {
  if (command.emitsBundleOnly) return [];
  const managedVariables = managedVariablesOf(plan);
  return allInOrder(
    plan.kinds.map((kind) => {
      const imageCount = ofKind(kind, [...plan.groups, ...plan.overrides]).length;
      return wrapperTemplate({ kind, imageCount, managedVariables }, command.hostTriple, shop);
    }),
  );
}

export async function bundleByKind(
  linked: readonly FinishedImage[],
  command: WrapperCommand,
  plan: DevicePlan,
  shop: Workshop,
): Promise<Bundle[]> {
  const images = [...linked, ...plan.overrides].sort((a, b) => compareTargets(a.target, b.target));
  const bundles = await allInOrder(
    plan.kinds.map((kind) => bundleImages(kind, ofKind(kind, images), command.bundle, shop)),
  );
  for (const { kind, pieces } of bundles) shop.keep?.(BUNDLE_EXTENSIONS[kind], pieces);
  return bundles;
}

export function emitBundle(bundles: readonly Bundle[], { command, caller }: LinkRequest): void {
  if (bundles.length > 1) {
    const kinds = bundles.map(({ kind }) => kind).join(" and ");
    throw new UserError(`--emit-fatbin-only needs device code of one kind, not ${kinds}`);
  }
  writeOutput(caller, command.output, required(bundles[0]).pieces);
}

/** Returns the objects' paths. */
export function writeWrappers(
  bundles: readonly Bundle[],
  templates: readonly Uint8Array[],
  { host, objects }: DevicePlan,
  shop: Workshop,
): string[] {
  const folder = shop.scratch.newFolder();
  const bundleSymbols = unique(objects.flatMap(({ object, use }) => (use === "unused" ? [] : object.bundleSymbols)));
  const isRelocatable = hasOption(host, "relocatable");
  return bundles.map((bundle, index) => {
    const pieces = wrapBundle(required(templates[index]), bundle, { isRelocatable, bundleSymbols });
    const path = `${folder}/${bundle.kind}.wrapper.o`;
    blaming(`cannot write ${path}`, () => writeOnSparePages(bundle.kind, path, pieces));
    shop.keep?.(`${bundle.kind}.wrapper.o`, pieces);
    return path;
  });
}
