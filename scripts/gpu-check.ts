/**
 * Runs programs on this machine's NVIDIA GPU, as offlink links them and as the stock wrapper does.
 * Usage: npm run gpu-check -- [--arch sm_90] [--seeds N] [--seed FIRST]
 */

import { availableParallelism } from "node:os";
import { parseArgs } from "node:util";
import { type GpuCheck, gpuChecks } from "../test/support/gpu-programs.js";
import { Sandbox } from "../test/support/sandbox.js";

const { values } = parseArgs({
  options: {
    arch: { type: "string", default: "sm_90" },
    seeds: { type: "string", default: "4" },
    seed: { type: "string", default: "1" },
  },
});

/** The generated programs recurse. */
const env = { LIBOMPTARGET_STACK_SIZE: "16384" };

async function verdictOf({ major, build }: GpuCheck): Promise<string> {
  const sandbox = new Sandbox(major);
  const outcomeOf = async (folder: string): Promise<string> => {
    const { stdout, stderr, status } = await sandbox.try({ env }, `timeout 60 ${folder}/app`);
    return `${stdout}${status === 0 ? "" : `${stderr}ended with status ${status}\n`}`;
  };
  try {
    for await (const _ of build(sandbox)) {
      const [ours, stock] = [await outcomeOf("offlink"), await outcomeOf("stock")];
      if (ours !== stock) return `DIFFERENT\n--- offlink\n${ours}--- stock\n${stock}`;
      if (ours.includes("ended with status")) return `FAILS from both links\n${ours.replace(/^ok .*\n/gm, "")}`;
    }
    return "ok";
  } catch (error) {
    return `NOT BUILT\n${error}`;
  } finally {
    await sandbox.dispose();
  }
}

const pending = gpuChecks(values.arch, Number(values.seed), Number(values.seeds));

async function work(): Promise<void> {
  for (let check = pending.shift(); check; check = pending.shift()) {
    const verdict = await verdictOf(check);
    console.log(`${check.name}: ${verdict}`);
    if (verdict !== "ok") process.exitCode = 1;
  }
}

await Promise.all(Array.from({ length: Math.ceil(availableParallelism() / 2) }, work));
