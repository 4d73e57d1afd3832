/** What happens round a link: who does it, what a failure becomes, and what is left afterwards. */

import { rmSync } from "node:fs";
import { resolve } from "node:path";
import type { Ending } from "../../client/protocol.js";
import { DeviceLinkFailure } from "../device/workbench.js";
import type { Caller } from "../system/caller.js";
import { describeError, Handoff, InputChanged, UserError } from "../system/errors.js";
import { inFolder, isFile, writeOutput } from "../system/files.js";
import { log } from "../system/log.js";
import { Scratch } from "../system/scratch.js";
import { readSettings } from "../system/settings.js";
import { printable, withoutValues } from "../system/text.js";
import { Timeline } from "../system/timeline.js";
import { findStockWrapper, locateClang } from "../toolchain/toolchain.js";
import { parseWrapperCommand } from "./arguments.js";
import { passThrough, SUCCESS } from "./host-link.js";
import { link } from "./link.js";
import { type LinkReport, storeReport } from "./report.js";
import type { LinkRequest } from "./request.js";
import type { Services } from "./services.js";

type Result = Pick<LinkReport, "outcome" | "reason"> & { readonly ending: Ending };

/** Hears of each link as it ends, whatever became of it. */
export type LinkObserver = (request: LinkRequest, result: Pick<LinkReport, "outcome" | "reason">) => void;

const MAX_ATTEMPTS = 3;

function handOff(reason: string, caller: Caller, argCount: number): Result {
  const clang = locateClang(caller);
  const stock = findStockWrapper(clang);
  if (!stock) throw new UserError(`${reason}, and there is no clang-linker-wrapper beside ${clang} to do this link`);
  const argv = [stock, ...caller.rawArgv.slice(caller.rawArgv.length - argCount)];
  return { outcome: "stock-wrapper", reason, ending: { type: "exec", argv } };
}

async function linkUntilSettled(request: LinkRequest): Promise<Result> {
  const { command, caller, timeline } = request;
  if (/windows|darwin|apple|uefi/.test(command.hostTriple ?? ""))
    throw new Handoff(`offlink does not link for ${command.hostTriple}`);
  if (!command.host.linker && !command.emitsBundleOnly)
    throw new UserError("no host linker was given; pass --linker-path=PATH");
  for (let attempt = 1; ; attempt++) {
    try {
      const outcome = await link(request);
      if (command.timeTrace)
        writeOutput(caller, command.timeTrace.path, [Buffer.from(timeline.toTrace(command.timeTrace.granularity))]);
      return { outcome, reason: null, ending: outcome === "linked" ? SUCCESS : await passThrough(request) };
    } catch (error) {
      if (!(error instanceof InputChanged)) throw error;
      if (attempt < MAX_ATTEMPTS) continue;
      // It may pair one version's host code with another's device code.
      if (isFile(inFolder(caller.cwd, command.output))) rmSync(inFolder(caller.cwd, command.output));
      throw new UserError(`${error.message} keeps changing during the link`);
    }
  }
}

function isLinkError(error: unknown): error is UserError | DeviceLinkFailure {
  return error instanceof UserError || error instanceof DeviceLinkFailure;
}

/** `args` are the last of the caller's arguments. */
export async function runWrapper(
  args: readonly string[],
  caller: Caller,
  services: Services,
  observe: LinkObserver,
): Promise<Ending> {
  const scratch = new Scratch(caller, (root) => caller.removeAtExit(root));
  const timeline = new Timeline();
  let request: LinkRequest | undefined;

  const attempt = async (): Promise<Result> => {
    const refusal = caller.env.OFFLINK_DISABLE === "1" ? new Handoff("OFFLINK_DISABLE is set") : undefined;
    try {
      // Read even then, since `explain` must not go on telling of an earlier link of this output.
      request = { command: parseWrapperCommand(args, caller.cwd), caller, services, scratch, timeline, images: [] };
      if (refusal) throw refusal;
      if (!caller.isUtf8) throw new Handoff("an argument or the working folder is not UTF-8");
      services.cache.sizeLimit = readSettings(caller.env).cacheSize;
      return await linkUntilSettled(request);
    } catch (thrown) {
      const error = refusal ?? thrown;
      if (isLinkError(error) || caller.signal.aborted) throw error;
      if (error instanceof Handoff) return handOff(error.message, caller, args.length);
      // A bug of ours must not cost the build.
      log(withoutValues(`internal error: ${(error as Error).stack}`, caller.env));
      caller.write(
        2,
        printable(`offlink: warning: internal error, so the stock wrapper does this link: ${describeError(error)}\n`),
      );
      return handOff(`internal error: ${describeError(error)}`, caller, args.length);
    }
  };

  const { ending, outcome, reason } = await attempt()
    .catch((error): Result => {
      if (!isLinkError(error)) throw error;
      caller.write(2, printable(`${"output" in error ? error.output : ""}offlink: error: ${error.message}\n`));
      return { outcome: "failed", reason: error.message, ending: { type: "exit", status: 1 } };
    })
    .finally(() => scratch.remove());

  if (request && !request.command.isDryRun) {
    const { command, images } = request;
    const result = { outcome, reason: reason && withoutValues(reason, caller.env) };
    const summary = {
      ...result,
      output: resolve(caller.cwd, command.output),
      totalMs: timeline.elapsedMs,
      steps: timeline.spans,
    };
    services.later(() => storeReport(services.cache, summary, images));
    observe(request, result);
  }
  return ending;
}
