import { Command, CommanderError, Option } from "commander";
import { IMAGE_FORMATS } from "../../client/results.js";
import { installation } from "../system/installation.js";
import { printable } from "../system/text.js";
import { type CommandContext, ExitStatus, printLines } from "./context.js";
import { explain } from "./explain.js";
import { start, status, stop } from "./lifecycle.js";
import { watch } from "./watch.js";

const JSON_OPTION = ["--json", "print JSON"] as const;
const ARCH_OPTION = ["--arch <arch>", "only images built for this arch, such as gfx90a or sm_90a"] as const;

function collect(list: string, earlier: string[] = []): string[] {
  return [...earlier, ...list.split(",")];
}

function examples(...lines: string[]): string {
  return `\nExamples:\n${lines.map((line) => `  ${line}`).join("\n")}`;
}

function buildProgram(context: CommandContext): Command {
  const { caller } = context;
  const program = new Command("offlink")
    .description("Links OpenMP offload, HIP and CUDA programs, and recompiles only the kernels that changed.")
    .option("-V, --version", "print the version")
    .addHelpText(
      "after",
      examples('clang++ -B "$(offlink bindir)" -fopenmp --offload-arch=gfx90a *.o -o app', "offlink explain app"),
    )
    .exitOverride()
    .configureOutput({
      writeOut: (text) => caller.write(1, text),
      writeErr: (text) => caller.write(2, printable(text)),
      outputError: (text, write) => write(`offlink: ${text}`),
    })
    .on("option:version", () => {
      printLines(context, [installation.version()]);
      throw new CommanderError(0, "offlink.version", "");
    });
  const command = (usage: string, description: string, ...shown: string[]): Command =>
    program
      .command(usage)
      .description(description)
      .addHelpText("after", examples(...shown));

  command(
    "bindir",
    "print the folder to give to clang's -B",
    'clang++ -B "$(offlink bindir)" -fopenmp --offload-arch=sm_90 *.o -o app',
  ).action(() => printLines(context, [installation.bindir]));
  // Listed for the help alone: dispatch.ts runs it, since its arguments are not ours to parse.
  command(
    "link <arguments...>",
    "link as clang-linker-wrapper does, with its arguments",
    "offlink link --linker-path=/usr/bin/ld -shared a.o b.o -o libab.so",
  );
  // These load their code when they run, which spares the other commands the decompressors.
  command(
    "images <paths...>",
    "list the device images in files, folders and wheels",
    "offlink images librocrand.so.1",
    "offlink images app --arch gfx90a --kernels",
  )
    .option(...ARCH_OPTION)
    .option("--kernels", "list each image's kernels, with their registers and shared memory")
    .option(...JSON_OPTION)
    .action(async (paths, options) => (await import("./images.js")).images(context, paths, options));
  command(
    "check <paths...>",
    "tell whether programs and libraries run on a GPU; exit 0 for yes, 1 for no",
    "offlink check app",
    "offlink check torch.whl --gpu sm_90 --gpu gfx90a:xnack+",
  )
    .option("--gpu <gpu>", "a GPU, such as gfx90a or sm_90; the default is this machine's", collect)
    .option(...JSON_OPTION)
    .action(async (paths, options) => (await import("./check.js")).check(context, paths, options));
  command(
    "extract <file>",
    "write device images out, decompressed",
    "offlink extract kernel.o --arch gfx90a -o - | llvm-dis",
    "offlink extract libcurand.so.10 --gpu sm_86 --out-dir images",
  )
    .option(...ARCH_OPTION)
    .addOption(new Option("--gpu <gpu>", "only the best image for this GPU from each container").conflicts("arch"))
    .addOption(new Option("--format <format>", "only images in this format").choices(IMAGE_FORMATS))
    .option("--bundle", "write an offload bundle, whether one image matches or many")
    .addOption(
      new Option("-o, --output <file>", "write the one image that matches; - is standard output").conflicts("outDir"),
    )
    .option("--out-dir <folder>", "write a file for each image")
    .action(async (file, options) => (await import("./extract.js")).extract(context, file, options));
  // As with link, dispatch.ts runs it.
  command("bundler <arguments...>", "do as clang-offload-bundler does, with its arguments", "offlink bundler --help");
  command(
    "explain [output]",
    "tell what the last link reused, what it redid and why",
    "offlink explain",
    "offlink explain build/app --json",
  )
    .option(...JSON_OPTION)
    .action((output, options) => explain(context, output, options));
  command("start", "start the daemon, as any link does", "offlink start")
    .option(...JSON_OPTION)
    .action((options) => start(context, options));
  command("stop", "stop the daemon, once its links have finished", "offlink stop").action(() => stop(context));
  command("status", "tell whether the daemon runs; exit 1 if it does not", "offlink status --json")
    .option(...JSON_OPTION)
    .action((options) => status(context, options));
  command(
    "watch <folder>",
    "keep a build folder's objects scanned, and the daemon alive",
    "offlink watch build",
    "offlink watch --stop build",
  )
    .option("--stop", "stop watching the folder")
    .action((folder, options) => watch(context, folder, options));
  const cache = command("cache", "show or empty the cache", "offlink cache stats", "offlink cache clear");
  cache
    .command("stats")
    .description("show its size, hits, misses and the time saved")
    .addHelpText("after", examples("offlink cache stats --json"))
    .option(...JSON_OPTION)
    .action(async (options) => (await import("./cache.js")).cacheStats(context, options));
  cache
    .command("clear")
    .description("remove all entries, the statistics and the remembered links")
    .addHelpText("after", examples("offlink cache clear"))
    .action(async () => (await import("./cache.js")).cacheClear(context));
  command(
    "doctor [command...]",
    "look over the toolchains, or tell whether a clang command reaches offlink",
    "offlink doctor",
    "offlink doctor -- clang++ -fopenmp --offload-arch=gfx90a a.o b.o -o app",
  )
    .option(...JSON_OPTION)
    .action(async (words, options) =>
      words.length > 0
        ? (await import("./doctor-command.js")).doctorCommand(context, words, options)
        : (await import("./doctor.js")).doctor(context, options),
    );
  return program;
}

export async function runProgram(args: readonly string[], context: CommandContext): Promise<number> {
  try {
    await buildProgram(context).parseAsync(args, { from: "user" });
    return context.status;
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    return error.exitCode === 0 ? 0 : ExitStatus.error;
  }
}
