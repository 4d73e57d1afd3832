/** Finds the daemon. The launcher does the finding and the starting, so that both kinds of client meet the same one. */

import { execFile, spawn } from "node:child_process";
import { lstatSync } from "node:fs";
import { createConnection, type Socket } from "node:net";
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import { Channel } from "./channel.js";
import type { Status } from "./methods.js";

export interface Place {
  readonly cwd: string;
  readonly env: Readonly<Record<string, string | undefined>>;
}

export type Endpoint = Pick<Status, "socket" | "cacheDir">;

/** This file runs from dist/client. */
const LAUNCHER = fileURLToPath(new URL("../../bin/offlink", import.meta.url));
const DAEMON_SCRIPT = fileURLToPath(new URL("../daemon/bundle/main.js", import.meta.url));

function askLauncher(command: "start" | "status", place: Place): Promise<Status> {
  return new Promise((resolve, reject) => {
    execFile(LAUNCHER, [command, "--json"], place, (error, stdout) =>
      stdout ? resolve(JSON.parse(stdout)) : reject(error),
    );
  });
}

/** It has no socket where no daemon may or can run. */
export function findEndpoint(place: Place): Promise<Endpoint> {
  return askLauncher("start", place).catch(async () => ({ ...(await askLauncher("status", place)), socket: null }));
}

/** Node cannot ask who listens, but nobody else can make a socket in a folder that is ours alone. */
function isInPrivateFolder(path: string): boolean {
  const folder = lstatSync(dirname(path), { throwIfNoEntry: false });
  return folder?.isDirectory() === true && folder.uid === process.geteuid?.() && (folder.mode & 0o077) === 0;
}

/** To the daemon, or else to a child process that serves this one channel and ends with it. */
export function openChannel({ socket, cacheDir }: Endpoint, { env }: Place): Channel {
  if (socket && isInPrivateFolder(socket)) return new Channel(createConnection(socket));
  const child = spawn(process.execPath, [DAEMON_SCRIPT, cacheDir ?? ""], {
    cwd: "/",
    env: { LD_LIBRARY_PATH: env.LD_LIBRARY_PATH, NODE_EXTRA_CA_CERTS: env.NODE_EXTRA_CA_CERTS },
    stdio: ["ignore", "ignore", "ignore", "pipe"],
    detached: true,
  });
  // The channel closes too.
  child.on("error", () => {}).unref();
  return new Channel(child.stdio[3] as Socket);
}
