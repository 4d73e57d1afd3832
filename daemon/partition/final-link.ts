/** Links the partitions' objects, and any machine code among the inputs, with the target's own linker. */

import type { Dependencies } from "../device/dependencies.js";
import { type DeviceCommand, INPUTS, withFiles } from "../device/linker-command.js";
import type { LinkedImage } from "../device/whole-program.js";
import { Workbench } from "../device/workbench.js";
import type { DeviceInput, Workshop } from "../device/workshop.js";
import { writeWholeArchive } from "../images/archive.js";
import type { LinkerOption } from "../inputs/linker-options.js";
import { needsResponseFile } from "../inputs/response-files.js";
import { totalSize } from "../system/bytes.js";
import { describeError } from "../system/errors.js";
import { log } from "../system/log.js";
import { type LinkerRequest, linkAtOnce, startWaitingLinker } from "./waiting-linker.js";

type Pieces = readonly Uint8Array[];

/** Long enough for the host link to have the cores to itself. */
const RESTOCK_DELAY_MS = 300;
const ONLY_FOR_BITCODE = /^(library(-path)?|plugin(-opt)?|mllvm|(thin)?lto-.*)$/;

/** A GPU's libraries are bitcode, and the partitions hold what they need of them. */
function commandOf({ line, family, cuda }: DeviceCommand): string[] {
  const isKept = ({ name, value }: LinkerOption): boolean => {
    if (name === "" && value === INPUTS) return true;
    if (cuda) return ["output", "arch", "g", "debug", "v"].includes(name);
    return family === "host" || (name !== "" && !ONLY_FOR_BITCODE.test(name));
  };
  return [cuda?.nvlink ?? line.linker, ...line.options.filter(isKept).flatMap(({ words }) => words)];
}

export class FinalLink {
  private readonly argv: string[];
  /** Set if a linker that was started early can do this link. */
  private readonly early: LinkerRequest | undefined;

  constructor(
    private readonly target: string,
    private readonly inputs: readonly DeviceInput[],
    private readonly command: DeviceCommand,
    { toolIdentities }: Dependencies,
    private readonly shop: Workshop,
  ) {
    this.argv = commandOf(command);
    const isSelfContained = command.family === "amdgpu" && inputs.every(({ format }) => format === "bitcode");
    const canWait = isSelfContained && command.line.flavour === "lld" && command.line.linker.startsWith("/");
    this.early = canWait ? { argv: this.argv, identity: toolIdentities, env: shop.env } : undefined;
  }

  /** Gets the linker loading, while there is other work. */
  prepare(): void {
    try {
      if (this.early) startWaitingLinker(this.early, this.shop.settings.jobs);
    } catch (error) {
      log(`could not start a linker early: ${describeError(error)}`);
    }
  }

  run(objects: readonly Pieces[], wanted: readonly string[]): Promise<LinkedImage> {
    const size = totalSize(objects.flat());
    return this.shop.lane.run(
      { cost: size, memory: (50 << 20) + 4 * size },
      async () =>
        (await this.runEarlyLinker(objects)) ?? Workbench.use(this.shop, (bench) => this.runOn(bench, objects, wanted)),
    );
  }

  private async runEarlyLinker(objects: readonly Pieces[]): Promise<LinkedImage | undefined> {
    const bytes =
      this.early && (await linkAtOnce(this.early, this.target, writeWholeArchive(objects), this.shop.signal));
    if (!bytes) return undefined;
    this.shop.echo(withFiles(this.argv, ["<partitions>"], "<image>"));
    setTimeout(() => this.prepare(), RESTOCK_DELAY_MS).unref();
    return { bytes, output: "" };
  }

  private async runOn(bench: Workbench, objects: readonly Pieces[], wanted: readonly string[]): Promise<LinkedImage> {
    const { argv, command } = this;
    const extension = command.cuda ? "cubin" : "o";
    const machineCode = await bench.extract(this.inputs, ({ format }) => format !== "bitcode", extension);
    if (command.cuda) {
      // nvlink reads no archive of cubins, and records the names that it is given.
      const paths = [...objects.map((pieces, index) => bench.write(`p${index}.cubin`, pieces)), ...machineCode];
      const names = paths.map((path) => path.slice(bench.folder.length + 1));
      const isLong = needsResponseFile([...argv, ...names]);
      if (isLong) bench.write("cubins", [Buffer.from(names.join("\n"))]);
      await bench.run(withFiles(argv, isLong ? ["--options-file", "cubins"] : names, "image"), bench.folder);
    } else {
      // One file is written much faster than hundreds.
      const archive = [
        "--whole-archive",
        bench.write("partitions.a", writeWholeArchive(objects)),
        "--no-whole-archive",
      ];
      const demands = wanted.map((name) => `--undefined=${name}`);
      await bench.run(withFiles(argv, [...demands, ...archive, ...machineCode], bench.path("image")));
    }
    return { bytes: bench.read("image"), output: bench.output };
  }
}
