/** Reads the device linker's command for how it would generate code, and refuses what partitions cannot honour. */

import type { DeviceCommand } from "../device/linker-command.js";
import type { LinkerOption } from "../inputs/linker-options.js";
import { NeedsWholeProgram } from "../system/errors.js";
import type { Toolchain } from "../toolchain/toolchain.js";

export interface CodeOptions {
  cpu: string;
  readonly features: string[];
  optimisationLevel: number;
  backEndLevel: number;
  /** LLVM's own options, which hold for a whole process. */
  readonly llvmOptions: string[];
}

/** They apply to the link of the finished objects, or only to how LTO divides its work. */
const HARMLESS = new Set(
  `output library library-path rpath rpath-link sysroot m O shared no-undefined Bsymbolic Bstatic Bdynamic
  start-group end-group push-state pop-state as-needed no-as-needed whole-archive no-whole-archive hash-style build-id
  eh-frame-hdr gc-sections no-gc-sections strip-all strip-debug s S compress-debug-sections threads error-limit
  color-diagnostics no-color-diagnostics verbose EL plugin lto-partitions thinlto-jobs thinlto-cache-dir
  thinlto-cache-policy cuda-path ptxas-path g debug v`.split(/\s+/),
);
const HARMLESS_FOR_PLUGIN =
  /^(thinlto|(jobs|lto-partitions|cache-dir|cache-policy)=.*|-(function|data)-sections(=1)?|-amdgpu-internalize-symbols)$/;
/** A report on the whole program, or an assumption that the optimiser sees all of it. */
const NEEDS_ALL_CODE = /closed-world|hipstdpar|remarks|^--?(print|debug|stats|time-passes|opt-bisect)/;

function applyLlvmOption(value: string, options: CodeOptions): boolean {
  const [, features] = /^--?mattr=(.*)/.exec(value) ?? [];
  if (features) options.features.push(features);
  else if (!HARMLESS_FOR_PLUGIN.test(value)) options.llvmOptions.push(value);
  return HARMLESS_FOR_PLUGIN.test(value) || (value.startsWith("-") && !NEEDS_ALL_CODE.test(value));
}

/** False for an option that partitions cannot honour. */
function apply({ name, value = "" }: LinkerOption, options: CodeOptions): boolean {
  const setting = name === "plugin-opt" ? value : name.replace(/^lto-/, "");
  if (name === "arch" || setting.startsWith("mcpu=")) options.cpu = value.replace("mcpu=", "");
  else if (/^O[0-3]$/.test(setting)) options.optimisationLevel = Number(setting[1]);
  else if (/^CGO[0-3]$/.test(setting)) options.backEndLevel = Number(setting[3]);
  else if (name === "feature") options.features.push(value);
  else if (name === "plugin-opt" || name === "mllvm") return applyLlvmOption(value, options);
  else return name === "" || HARMLESS.has(name) || (name === "z" && value !== "muldefs");
  return true;
}

export function readCodeOptions({ line, family }: DeviceCommand, toolchain: Toolchain): CodeOptions {
  const options: CodeOptions = { cpu: "", features: [], optimisationLevel: 2, backEndLevel: -1, llvmOptions: [] };
  for (const option of line.options) {
    if (!apply(option, options)) throw new NeedsWholeProgram(`partitions cannot honour ${option.words.join(" ")}`);
  }
  const isLld = line.flavour === "lld" && family !== "nvptx";
  if (options.backEndLevel < 0)
    options.backEndLevel = isLld ? Math.max(2, options.optimisationLevel) : options.optimisationLevel;
  // Of all the linkers, clang-nvlink-wrapper alone leaves this vectoriser off.
  if (family === "nvptx" && !toolchain.hasLtoInWrapper) options.llvmOptions.unshift("-vectorize-slp=false");
  // That step would give a second address to each function that a partition defines and passes as an argument.
  if (family === "host") options.llvmOptions.unshift("-openmp-opt-disable-internalization");
  return options;
}
