import type { Workshop } from "../device/workshop.js";
import { SharedCache } from "../remote/shared-cache.js";
import type { Caller } from "../system/caller.js";
import { Handoff } from "../system/errors.js";
import { Lane } from "../system/scheduler.js";
import type { Scratch } from "../system/scratch.js";
import { readSettings } from "../system/settings.js";
import { printable } from "../system/text.js";
import type { Timeline } from "../system/timeline.js";
import { familyOf } from "../targets/target.js";
import type { ProbeContext } from "../toolchain/probe.js";
import { loadToolchain, locateClang } from "../toolchain/toolchain.js";
import type { WrapperCommand } from "./arguments.js";
import type { DeviceImageResult } from "./device-image.js";
import type { Services } from "./services.js";
import { echoFor, keepFor } from "./side-outputs.js";

export interface LinkRequest {
  readonly command: WrapperCommand;
  readonly caller: Caller;
  readonly services: Services;
  readonly scratch: Scratch;
  readonly timeline: Timeline;
  /** Filled in as soon as they are linked, for the report. */
  readonly images: DeviceImageResult[];
}

export function tell({ caller }: LinkRequest, level: "note" | "warning", message: string): void {
  caller.write(2, printable(`offlink: ${level}: ${message}\n`));
}

export function contextOf({ caller: { cwd, env, signal }, services }: LinkRequest): ProbeContext {
  return { cwd, env, signal, cache: services.cache };
}

export async function openWorkshop(request: LinkRequest): Promise<Workshop> {
  const { command, caller, services, scratch, timeline } = request;
  if (command.unimplemented) throw new Handoff(`offlink does not implement ${command.unimplemented}`);
  if (command.hostTriple && !command.emitsBundleOnly && familyOf(command.hostTriple) !== "host") {
    throw new Handoff(`offlink does not wrap images for ${command.hostTriple}`);
  }
  const context = contextOf(request);
  const settings = readSettings(caller.env);
  const link = {
    ...context,
    lane: new Lane(services.scheduler, settings, caller.signal),
    warn: (warning: string): void => tell(request, "warning", warning),
  };
  return {
    ...link,
    toolchain: await loadToolchain(locateClang(caller), context),
    settings,
    shared: new SharedCache(services.cache, link),
    scratch,
    timeline,
    echo: echoFor(command, caller),
    keep: keepFor(command, caller),
  };
}
