/** The program that srun starts on a node. It compiles what comes on its standard input, and ends when that does. */

import { setMaxListeners } from "node:events";
import { hostname } from "node:os";
import { Cache } from "../cache/cache.js";
import { digestOfFile } from "../cache/file-digests.js";
import type { Task } from "../partition/compile.js";
import { compileHere } from "../partition/executor.js";
import { getOrCreate, required } from "../system/collections.js";
import { describeError, UserError } from "../system/errors.js";
import { installation } from "../system/installation.js";
import { Lane, Scheduler } from "../system/scheduler.js";
import { Scratch } from "../system/scratch.js";
import { parseCount, readSettings } from "../system/settings.js";
import { identifyTool } from "../toolchain/tool-identity.js";
import { HEARTBEAT_MS, lineOf, type Order, readMessages, type Setup, type WorkerMessage } from "./messages.js";

const MEMORY_SHARE = 0.75;

const { env } = process;
const cores = parseCount(env.SLURM_CPUS_ON_NODE ?? "") ?? 1;
const grantedMegabytes = Number(env.SLURM_MEM_PER_NODE) || Number(env.SLURM_MEM_PER_CPU) * cores || Infinity;
const defaults = readSettings({});
const settings = {
  ...defaults,
  jobs: cores,
  maxMemory: Math.min(defaults.maxMemory, MEMORY_SHARE * grantedMegabytes * 2 ** 20),
};

const { signal } = new AbortController();
setMaxListeners(0, signal);
const context = { cwd: process.cwd(), env, signal, cache: new Cache("") };
const scratch = new Scratch(context);
const lane = new Lane(new Scheduler(), settings, signal);
const differences = new Map<string, Promise<string | undefined>>();

function send(message: WorkerMessage): void {
  process.stdout.write(lineOf(message));
}

/** How this node's toolchain differs from the link's, if it does. */
async function findDifference({ digests, ptxas, ptxasIdentity, variables }: Setup): Promise<string | undefined> {
  try {
    for (const [path, digest] of digests) {
      if ((await digestOfFile(context.cache, path)).digest !== digest) return `its ${path} is not the same as ours`;
    }
    const identity = ptxas && (await identifyTool(required(ptxas[0]), { ...context, env: { ...env, ...variables } }));
    return `${identity}` === `${ptxasIdentity}` ? undefined : `its ${ptxas?.[0]} is not the same as ours`;
  } catch (error) {
    if (error instanceof UserError) return error.message;
    throw error;
  }
}

async function serve({ id, setup, demand, task }: Order): Promise<WorkerMessage> {
  const difference = await getOrCreate(differences, JSON.stringify(setup), () => findDifference(setup));
  if (difference) return { type: "refused", reason: difference };
  const shop = { ...context, env: { ...env, ...setup.variables }, settings, scratch, echo: (): void => {} };
  const job = { compiler: { ...setup, shop }, keep: undefined, prepare: async (): Promise<Task> => task };
  const { compiled, durationMs } = await lane.run(demand, () => compileHere(job));
  return { type: "done", id, compiled, durationMs };
}

/** The code generators die with this process. */
function leave(): never {
  scratch.remove();
  process.exit(0);
}

process.umask(0o077);
process.on("SIGTERM", leave);
process.stdout.on("error", leave);
send({ type: "ready", buildId: installation.buildId, node: env.SLURMD_NODENAME ?? hostname(), cores });
setInterval(() => send({ type: "alive" }), HEARTBEAT_MS);
await readMessages<Order>(process.stdin, (order) => {
  serve(order).then(send, (error) => send({ type: "failed", reason: describeError(error) }));
});
leave();
