/** Usage, by the launcher alone: main.js CACHE-FOLDER ADDRESS ALLOWANCE... With no address it serves one connection, on descriptor 3. */

import { Socket } from "node:net";
import { startPool } from "./system/pool.js";

const [cacheFolder = "", address = "", ...allowances] = process.argv.slice(2);

// What we write for ourselves holds the user's code. Their outputs get their own umask.
process.umask(0o077);
// The first thread starts while the rest of the code loads.
startPool();

const { Services } = await import("./link/services.js");
const services = new Services(cacheFolder);

if (address) {
  (await import("./system/log.js")).enableLog();
  const { ResidentDaemon } = await import("./server/daemon.js");
  new ResidentDaemon(address, allowances.map(Number), services);
} else {
  const [{ Connection }, { answer }] = await Promise.all([
    import("./server/connection.js"),
    import("./commands/dispatch.js"),
  ]);
  await new Connection(new Socket({ fd: 3 }), (caller, request) =>
    answer(request, { caller, services, daemon: undefined, status: 0 }),
  ).ended;
  for (const warning of await services.close()) console.error(`offlink: warning: ${warning}`);
  process.exit(0);
}
