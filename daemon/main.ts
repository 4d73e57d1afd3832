/** Usage: main.js CACHE-FOLDER [ADDRESS ALLOWANCE...]. With no address it serves one connection, on descriptor 3. */

import { Socket } from "node:net";
import { tuneEngine } from "./system/engine.js";

const [cacheFolder = "", address = "", ...allowances] = process.argv.slice(2);

// What we write for ourselves holds the user's code. Their outputs get their own umask.
process.umask(0o077);

const { startPool, delayPool } = await import("./system/pool.js");
if (address) {
  tuneEngine();
  // The first thread starts while the rest of the code loads.
  startPool();
  (await import("./server/daemon.js")).serveAll(address, allowances.map(Number), cacheFolder);
} else {
  delayPool();
  await (await import("./server/one-off.js")).serveOne(new Socket({ fd: 3 }), cacheFolder);
}
