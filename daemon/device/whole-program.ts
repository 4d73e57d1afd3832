import { basename } from "node:path";
import { hasOption } from "../inputs/linker-line.js";
import { required } from "../system/collections.js";
import type { Demand } from "../system/scheduler.js";
import { nameOf } from "../targets/target.js";
import { type DeviceCommand, withFiles } from "./linker-command.js";
import { Workbench } from "./workbench.js";
import type { DeviceGroup, Workshop } from "./workshop.js";

export interface LinkedImage {
  readonly bytes: Uint8Array;
  /** The tools' warnings. */
  readonly output: string;
}

const IMAGE = "image";

/** Cost is counted in bytes of IR text, of which a byte of bitcode makes about five. */
function demandOf({ inputs }: DeviceGroup): Demand {
  const size = inputs.reduce(
    (sum, { format, location }) => sum + (format === "bitcode" ? location.size : location.size / 50),
    0,
  );
  return { cost: 5 * size, memory: (100 << 20) + 60 * size };
}

/** With several threads, lld reports undefined symbols in any order. LTO, which takes the time, has threads of its own. */
function orderlyThreads({ line }: DeviceCommand): string[] {
  if (line.flavour !== "lld" || hasOption(line, "threads")) return [];
  const hasJobs = line.options.some(({ name, value }) => name === "thinlto-jobs" || value?.startsWith("jobs="));
  return ["--threads=1", ...(hasJobs ? [] : ["--thinlto-jobs=all"])];
}

/** Runs LTO and ptxas as steps of their own, and returns the cubin's path. */
async function compileToCubin(
  files: readonly string[],
  command: DeviceCommand,
  bench: Workbench,
  ...extra: string[]
): Promise<string> {
  await bench.run([...withFiles(command.argv, files, bench.path("lto.ptx")), "--lto-emit-asm", ...extra]);
  await bench.run(withFiles(required(command.cuda).ptxas, ["lto.ptx"], "lto.cubin"), bench.folder);
  return bench.path("lto.cubin");
}

/** One run of the target's linker over all the inputs, as the stock wrapper does it. */
export function linkWholeProgram(group: DeviceGroup, command: DeviceCommand, shop: Workshop): Promise<LinkedImage> {
  const { inputs, target } = group;
  const saveTemps = shop.keep && command.line.flavour === "lld" ? ["--save-temps"] : [];
  const link = async (bench: Workbench): Promise<LinkedImage> => {
    let files = await bench.extract(inputs, () => true);

    // On LLVM 19, the user's flags for ptxas reach it only if it is run as a step of its own. The
    // stages' files come from such steps too, since NVIDIA's whole link would save them in the user's folder.
    const { hasLtoInWrapper } = shop.toolchain;
    const makesPtx = inputs.some(({ format }) => format === "bitcode") && !command.argv.includes("--lto-emit-llvm");
    if (command.cuda && makesPtx && (hasLtoInWrapper || shop.keep)) {
      const cubin = await compileToCubin(files, command, bench, ...saveTemps);
      if (hasLtoInWrapper) files = [cubin, ...files.filter((_, index) => inputs[index]?.format !== "bitcode")];
    }
    const extra = command.cuda ? [] : [...saveTemps, ...orderlyThreads(command)];
    await bench.run([...withFiles(command.argv, files, bench.path(IMAGE)), ...extra]);

    const stages = shop.keep
      ? bench.names().filter((name) => name !== IMAGE && !/^input\d+\.(o|cubin)$/.test(name))
      : [];
    for (const name of stages) shop.keep?.(`${nameOf(target)}.${basename(name)}`, [bench.read(name)]);
    return { bytes: bench.read(IMAGE), output: bench.output };
  };
  return shop.lane.run(demandOf(group), () =>
    shop.timeline.step("whole-program link", () => Workbench.use(shop, link), nameOf(target)),
  );
}
