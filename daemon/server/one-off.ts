import type { Socket } from "node:net";
import { answer } from "../commands/dispatch.js";
import { Services } from "../link/services.js";
import { Connection } from "./connection.js";

/** The daemon's work in a child of the client, which ends the process once that client has gone. */
export async function serveOne(socket: Socket, cacheFolder: string): Promise<never> {
  const services = new Services(cacheFolder);
  // Waiting for a killed tool does not by itself keep Node running.
  setInterval(() => {}, 60_000);
  await new Connection(socket, (caller, request) => answer(request, { caller, services, daemon: undefined, status: 0 }))
    .ended;
  for (const warning of await services.close()) console.error(`offlink: warning: ${warning}`);
  process.exit(0);
}
