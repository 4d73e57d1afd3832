/** The GPUs of this machine, as the caller's programs would see them. */

import { readdirSync, readFileSync } from "node:fs";
import { findProgram, searchPathOf, statIfAny } from "../system/files.js";
import { type Environment, runTool, type Surroundings, succeeded } from "../system/processes.js";
import { featuresOf } from "./amd-processors.js";
import { type Gpu, parseGpu } from "./gpu.js";

const KFD_NODES = "/sys/devices/virtual/kfd/kfd/topology/nodes";
const SRAMECC_CAPABILITY = 0x04000000;

function propertiesOf(node: string): Map<string, number> {
  try {
    const lines = readFileSync(`${node}/properties`, "utf8").matchAll(/^(\w+) (\d+)$/gm);
    return new Map([...lines].map(([, key = "", value]) => [key, Number(value)]));
  } catch {
    // The driver refuses to describe a GPU that belongs to another container or batch job.
    return new Map();
  }
}

export function findAmdGpus(env: Environment, nodes = KFD_NODES): Gpu[] {
  const override = /^(\d+)\.(\d+)\.(\d+)$/
    .exec(env.HSA_OVERRIDE_GFX_VERSION ?? "")
    ?.slice(1)
    .map(Number);
  return (statIfAny(nodes) ? readdirSync(nodes) : [])
    .sort((a, b) => Number(a) - Number(b))
    .map((node) => propertiesOf(`${nodes}/${node}`))
    .flatMap((properties) => {
      const version = properties.get("gfx_target_version");
      if (!version) return [];
      const [major = 0, minor = 0, step = 0] =
        override ?? [version / 10000, (version / 100) % 100, version % 100].map(Math.floor);
      const processor = `gfx${major}${minor.toString(16)}${step.toString(16)}`;
      const isOn = { sramecc: (properties.get("capability") ?? 0) & SRAMECC_CAPABILITY, xnack: env.HSA_XNACK === "1" };
      return parseGpu([processor, ...featuresOf(processor).map((name) => name + (isOn[name] ? "+" : "-"))].join(":"));
    });
}

/** Only the driver's own tool and library know a GPU's compute capability. */
async function findNvidiaGpus(surroundings: Surroundings): Promise<Gpu[]> {
  const tool = findProgram("nvidia-smi", searchPathOf(surroundings.env.PATH, surroundings.cwd));
  if (!tool) return [];
  const result = await runTool([tool, "--query-gpu=compute_cap,driver_version", "--format=csv,noheader"], surroundings);
  const lines = succeeded(result) ? [...result.stdout.matchAll(/^(\d+\.\d), *(\d+)/gm)] : [];
  return lines.map(([, capability = "", driver]) => ({ ...parseGpu(capability), driver: Number(driver) }));
}

export async function findLocalGpus(surroundings: Surroundings): Promise<Gpu[]> {
  return [...findAmdGpus(surroundings.env), ...(await findNvidiaGpus(surroundings))];
}
