import { UserError } from "../system/errors.js";
import { installation } from "../system/installation.js";
import { type CommandContext, printJson, printLines } from "./context.js";

const NOT_RUNNING_STATUS = 1;

export async function status(context: CommandContext, options: { json?: boolean }): Promise<void> {
  const { daemon, services } = context;
  const facts = {
    running: daemon !== undefined,
    pid: daemon ? process.pid : null,
    version: installation.version(),
    cacheDir: services.cache.folder || null,
    socket: daemon?.socketPath ?? null,
    log: daemon?.logPath ?? null,
    uptimeSeconds: daemon ? Math.round(process.uptime()) : null,
    memoryBytes: daemon ? process.memoryUsage.rss() : null,
    activeCommands: daemon?.otherCommandCount() ?? 0,
  };
  if (!daemon) context.status = NOT_RUNNING_STATUS;
  if (options.json) return printJson(context, facts);
  if (!daemon) return printLines(context, ["The daemon is not running. The next link starts it."]);
  return printLines(context, [
    `offlink ${facts.version} is running as process ${facts.pid}`,
    `  up      ${facts.uptimeSeconds} s`,
    `  busy    ${facts.activeCommands}`,
    `  memory  ${Math.round(Number(facts.memoryBytes) / 2 ** 20)} MB`,
    `  cache   ${facts.cacheDir ?? "none"}`,
    `  socket  ${facts.socket}`,
    `  log     ${facts.log}`,
  ]);
}

/** The launcher has started the daemon by now, if it could. */
export async function start(context: CommandContext, options: { json?: boolean }): Promise<void> {
  const { env } = context.caller;
  if (context.daemon) return status(context, options);
  if (env.OFFLINK_DAEMON === "0") throw new UserError("OFFLINK_DAEMON=0 forbids a daemon");
  if (env.OFFLINK_DISABLE === "1") throw new UserError("OFFLINK_DISABLE=1 forbids a daemon");
  throw new UserError(
    "cannot start a daemon; it needs a private folder in XDG_RUNTIME_DIR or /tmp. Links work without one",
  );
}

export async function stop(context: CommandContext): Promise<void> {
  await context.daemon?.stop();
  for (const warning of await context.services.close()) context.caller.write(2, `offlink: warning: ${warning}\n`);
  await printLines(context, [context.daemon ? "The daemon has stopped." : "The daemon is not running."]);
}
