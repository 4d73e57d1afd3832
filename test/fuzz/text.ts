/** The fuzz target for command lines, response files, linker scripts, settings and the daemon's protocol. */

import { FrameDecoder } from "../../client/framing.js";
import { parseLinkerLine } from "../../daemon/inputs/linker-line.js";
import { parseLinkerScript } from "../../daemon/inputs/linker-script.js";
import { quoteWord, splitWords } from "../../daemon/inputs/response-files.js";
import { parseBundlerJob } from "../../daemon/inspect/bundler-job.js";
import { parseWrapperCommand } from "../../daemon/link/arguments.js";
import { readAddress } from "../../daemon/remote/address.js";
import { parseClientMessage } from "../../daemon/server/messages.js";
import { Handoff, UserError } from "../../daemon/system/errors.js";
import { readSettings } from "../../daemon/system/settings.js";
import { parseGpu } from "../../daemon/targets/gpu.js";

function attempt(parse: () => unknown): void {
  try {
    parse();
  } catch (error) {
    if (!(error instanceof UserError || error instanceof Handoff)) throw error;
  }
}

export function fuzz(data: Buffer): void {
  const text = data.toString();
  const words = splitWords(text);
  if (splitWords(words.map(quoteWord).join(" ")).join("\0") !== words.join("\0"))
    throw new Error("quoting changed a word");
  // A response file would be a file of this machine.
  const args = words.filter((word) => !word.includes("@"));
  attempt(() => parseWrapperCommand(args, "/"));
  attempt(() => parseLinkerLine("ld.lld", args, "/"));
  attempt(() => parseBundlerJob(args, {}));
  attempt(() => parseLinkerScript(text));
  attempt(() => parseGpu(words[0] ?? ""));
  attempt(() => readSettings({ OFFLINK_CACHE_SIZE: words[0], OFFLINK_JOBS: words[1] }));
  attempt(() => readAddress({ cwd: "/", env: { OFFLINK_REMOTE_CACHE: words[0], OFFLINK_REMOTE_TOKEN: words[1] } }));
  try {
    new FrameDecoder(1 << 16).push(data).map(parseClientMessage);
  } catch {
    // The daemon drops the client whatever the error, so only a crash or a hang is a finding.
  }
}
