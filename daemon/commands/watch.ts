import { resolve } from "node:path";
import { UserError } from "../system/errors.js";
import { inFolder, realPathIfAny, statIfAny } from "../system/files.js";
import { type CommandContext, printLines } from "./context.js";
import { requireDaemon } from "./lifecycle.js";

export async function watch(context: CommandContext, folder: string, options: { stop?: boolean }): Promise<void> {
  const { folders } = requireDaemon(context);
  const named = inFolder(context.caller.cwd, folder);
  const path = realPathIfAny(named) ?? resolve(named);
  if (options.stop) {
    if (!(await folders.remove(path))) throw new UserError(`${folder}: the daemon is not watching it`);
    return printLines(context, [`No longer watching ${path}.`]);
  }
  if (!statIfAny(path)?.isDirectory()) throw new UserError(`${folder}: there is no such folder`);
  await folders.add(path);
  return printLines(context, [
    `Watching ${path}. The daemon stays until \`offlink watch --stop\` or \`offlink stop\`.`,
  ]);
}
