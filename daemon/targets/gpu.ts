import { UserError } from "../system/errors.js";
import { featuresOf } from "./amd-processors.js";
import { AMD_TRIPLE, canonicalArch, formatTargetId, NVIDIA_TRIPLE, parseTargetId, type Target } from "./target.js";

/** A device. Unlike an image's arch, its own has every feature either on or off, and no suffix. */
export interface Gpu extends Target {
  /** The branch of NVIDIA's driver, such as 580, where the GPU is this machine's. */
  readonly driver?: number;
}

/** As the GPUs come from the factory and the runtime starts. */
const DEFAULT_FEATURES = { sramecc: "+", xnack: "-" } as const;

/** Takes an arch as compilers, rocminfo and nvidia-smi spell it. */
export function archFromUser(text: string): string {
  return canonicalArch(text)
    .replace(/^amdgcn-amd-amdhsa--/, "")
    .replace(/^(?:sm|compute)[_-]?(?=\d)/, "sm_")
    .replace(/^(\d+)\.(\d[af]?)$/, "sm_$1$2");
}

export function parseGpu(text: string): Gpu {
  const arch = archFromUser(text);
  if (/^sm_[1-9]\d{1,2}[af]?$/.test(arch)) return { triple: NVIDIA_TRIPLE, arch: arch.replace(/[af]$/, "") };
  const { processor, features } = parseTargetId(arch);
  if (!/^gfx\d{1,2}[\da-f]{2}$/.test(processor))
    throw new UserError(`${text} is not a GPU; name one as in gfx90a, gfx90a:xnack+, sm_90 or 9.0`);
  const settings = new Map<string, "+" | "-">(featuresOf(processor).map((name) => [name, DEFAULT_FEATURES[name]]));
  for (const [name, sign] of features) {
    if (!settings.has(name)) throw new UserError(`${text} is not a GPU: ${processor} has no feature ${name}`);
    settings.set(name, sign);
  }
  return { triple: AMD_TRIPLE, arch: formatTargetId({ processor, features: settings }) };
}
