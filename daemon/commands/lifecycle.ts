import type { Status } from "../../client/methods.js";
import { UserError } from "../system/errors.js";
import { installation } from "../system/installation.js";
import { plural, printable } from "../system/text.js";
import { type CommandContext, type Daemon, ExitStatus, printJson, printLines } from "./context.js";

const WATCH_STATES = { idle: "", waiting: ", waiting for a spare core", compiling: ", compiling now" } as const;

export function statusOf({ daemon, services }: CommandContext): Status {
  return {
    running: daemon !== undefined,
    pid: daemon ? process.pid : null,
    version: installation.version(),
    cacheDir: services.cache.folder || null,
    socket: daemon?.socketPath ?? null,
    log: daemon?.logPath ?? null,
    uptimeSeconds: daemon ? Math.round(process.uptime()) : null,
    memoryBytes: daemon ? process.memoryUsage.rss() : null,
    activeCommands: daemon?.commandCount ?? 0,
    watch: daemon ? { ...daemon.workAhead.status, folders: daemon.folders.status } : null,
  };
}

export async function status(context: CommandContext, options: { json?: boolean }): Promise<void> {
  const facts = statusOf(context);
  const { watch } = facts;
  if (!facts.running) context.status = ExitStatus.no;
  if (options.json) return printJson(context, facts);
  if (!watch) return printLines(context, ["The daemon is not running. The next link starts it."]);
  return printLines(context, [
    `offlink ${facts.version} is running as process ${facts.pid}`,
    `  up      ${facts.uptimeSeconds} s`,
    `  busy    ${plural(facts.activeCommands, "command")}`,
    `  memory  ${Math.round(Number(facts.memoryBytes) / 2 ** 20)} MB`,
    `  ahead   ${plural(watch.links.length, "link")} watched, ${plural(watch.partitionsCompiledAhead, "partition")} compiled${WATCH_STATES[watch.state]}`,
    ...watch.folders.map(({ path, scannedFiles }) => `  folder  ${path}, ${plural(scannedFiles, "file")} scanned`),
    `  cache   ${facts.cacheDir ?? "none"}`,
    `  socket  ${facts.socket}`,
    `  log     ${facts.log}`,
  ]);
}

/** The launcher has started the daemon by now, if it could. */
export function requireDaemon({ daemon, caller: { env } }: CommandContext): Daemon {
  if (daemon) return daemon;
  if (env.OFFLINK_DAEMON === "0") throw new UserError("OFFLINK_DAEMON=0 forbids a daemon");
  if (env.OFFLINK_DISABLE === "1") throw new UserError("OFFLINK_DISABLE=1 forbids a daemon");
  throw new UserError(
    "cannot start a daemon; it needs a private folder in XDG_RUNTIME_DIR or /tmp. Links work without one",
  );
}

export function start(context: CommandContext, options: { json?: boolean }): Promise<void> {
  requireDaemon(context);
  return status(context, options);
}

export async function stop(context: CommandContext): Promise<void> {
  await context.daemon?.stop();
  for (const warning of await context.services.close())
    context.caller.write(2, printable(`offlink: warning: ${warning}\n`));
  await printLines(context, [context.daemon ? "The daemon has stopped." : "The daemon is not running."]);
}
