import { basename } from "node:path";
import { inFolder } from "../system/files.js";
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

/** Under `--save-temps` the linker writes into its working folder, which must then be ours. */
function keepingStages(argv: readonly string[], { family, line }: DeviceCommand, cwd: string): string[] {
  if (family !== "nvptx") return line.flavour === "lld" ? [...argv, "--save-temps"] : [...argv];
  return [
    ...argv.map((arg) => arg.replace(/^(-L|--cuda-path=)(.+)/, (_, option, path) => option + inFolder(cwd, path))),
    "--save-temps",
  ];
}

/** One run of the target's linker over all the inputs, as the stock wrapper does it. */
export function linkWholeProgram(group: DeviceGroup, command: DeviceCommand, shop: Workshop): Promise<LinkedImage> {
  const { inputs, target } = group;
  const link = async (bench: Workbench): Promise<LinkedImage> => {
    const run = (files: readonly string[], output: string, ...extra: string[]): Promise<void> => {
      const argv = [...withFiles(command.argv, files, bench.path(output)), ...extra];
      if (!shop.keep) return bench.run(argv);
      return bench.run(keepingStages(argv, command, shop.cwd), command.cuda ? bench.folder : shop.cwd);
    };
    let files = await bench.extract(inputs, () => true);

    // On LLVM 19, the user's flags for ptxas reach it only if it is run as a step of its own.
    const hasBitcode = inputs.some(({ format }) => format === "bitcode");
    if (command.cuda && shop.toolchain.hasLtoInWrapper && hasBitcode && !command.argv.includes("--lto-emit-llvm")) {
      await run(files, "lto.ptx", "--lto-emit-asm");
      await bench.run(withFiles(command.cuda.ptxas, ["lto.ptx"], "lto.cubin"), bench.folder);
      files = [bench.path("lto.cubin"), ...files.filter((_, index) => inputs[index]?.format !== "bitcode")];
    }
    await run(files, IMAGE);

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
