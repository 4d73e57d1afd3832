/** One link, from the wrapper's command to the host linker's output. */

import { allInOrder } from "../system/collections.js";
import { inFolder } from "../system/files.js";
import { identifyLibLlvm } from "../toolchain/tool-identity.js";
import { linkDevices, rehearseDeviceLinks } from "./device-links.js";
import { planDeviceLinks, verifyInputsUnchanged } from "./device-plan.js";
import { linkHost, rehearseHostLink } from "./host-link.js";
import { missingCodeWarnings } from "./missing-code.js";
import { type LinkRequest, openWorkshop, tell } from "./request.js";
import { wholeImageNotice } from "./reuse-notice.js";
import { refuseMismatchedVersions } from "./versions.js";
import { bundleByKind, compileRegistration, emitBundle, writeWrappers } from "./wrapping.js";

/** Does nothing for a line with no device code. */
export async function link(request: LinkRequest): Promise<"linked" | "no-device-code"> {
  const { command, timeline } = request;

  const plan = await timeline.step("scan", () => planDeviceLinks(request));
  if (plan.kinds.length === 0) return "no-device-code";

  const shop = await timeline.step("find the toolchain", () => openWorkshop(request));
  refuseMismatchedVersions(plan.objects, plan.groups, shop.toolchain);
  for (const warning of missingCodeWarnings(plan, command.requestedArchs)) tell(request, "warning", warning);
  if (command.isDryRun) {
    await rehearseDeviceLinks(request, plan, shop);
    rehearseHostLink(request, plan, shop);
    return "linked";
  }

  const notice = await wholeImageNotice(plan.groups, shop);
  if (notice) tell(request, "note", notice);

  // A first link hashes libLLVM and compiles the registration code while clang says how to link the devices.
  const hashing = identifyLibLlvm(shop.toolchain.clang, shop).catch(() => {});
  const linking = timeline.step("link the devices", () => linkDevices(request, plan, shop));
  const compiling = compileRegistration(command, plan, shop);
  await allInOrder<unknown>([linking, compiling, hashing]);
  const [images, templates] = [await linking, await compiling];

  const bundles = await timeline.step("bundle", () => bundleByKind(images, command, plan, shop));
  if (command.emitsBundleOnly) {
    emitBundle(bundles, request);
    return "linked";
  }

  const wrappers = await timeline.step("wrap", () => writeWrappers(bundles, templates, plan, shop));
  await timeline.step("link the host", () => linkHost(wrappers, request, plan, shop));
  verifyInputsUnchanged(plan, inFolder(shop.cwd, command.output));
  return "linked";
}
