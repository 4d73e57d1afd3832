import { expandResponseFiles } from "../inputs/response-files.js";
import { isStandardInput, runBundler } from "../inspect/bundler.js";
import { parseBundlerJob, TYPES } from "../inspect/bundler-job.js";
import { oneLine } from "../inspect/outputs.js";
import type { Caller } from "../system/caller.js";
import { UserError } from "../system/errors.js";
import { installation } from "../system/installation.js";
import { type CommandContext, printLines } from "./context.js";
import { printBytes, printRows } from "./inspection.js";

const HELP = `Usage: offlink bundler [options]

Bundles, unbundles and lists as clang-offload-bundler does. Options take one dash or two.

Options:
  --type=TYPE                ${TYPES.join(", ")}
  --targets=ID,...           each KIND-TRIPLE[-ARCH], with a triple of three fields or four
  --input=FILE               once for each input; - is standard input
  --output=FILE              once for each output; - is standard output
  --unbundle                 write the entry for each target
  --list                     print the ID of every entry of every bundle
  --allow-missing-bundles    write an empty file for a target that has no entry
  --check-input-archive      refuse an archive with a member that breaks the composition rules
  --hip-openmp-compatible    let HIP entries serve OpenMP targets, and the reverse
  --bundle-align=N           align the entries of a binary bundle
  --compress                 compress the bundle with zstd
  --compression-level=N      the default is 3

Examples:
  offlink bundler --type=o --list --input=librocrand.so.1
  offlink bundler --type=o --unbundle --targets=hip-amdgcn-amd-amdhsa--gfx90a --input=kernel.o --output=kernel.bc`;

async function readAllInput(caller: Caller): Promise<Buffer> {
  const pieces: Uint8Array[] = [];
  for (let piece = await caller.read(); piece.length > 0; piece = await caller.read()) pieces.push(piece);
  return Buffer.concat(pieces);
}

export async function bundler(context: CommandContext, args: readonly string[]): Promise<void> {
  const { caller } = context;
  const job = parseBundlerJob(expandResponseFiles(args, caller.cwd), caller.env);
  if (job === "help") return printLines(context, [HELP]);
  if (job === "version") return printLines(context, [`offlink ${installation.version()}`]);
  const standardInput = job.inputs.some(isStandardInput) ? await readAllInput(caller) : new Uint8Array();
  const { ids, bytes } = await runBundler(job, { cwd: caller.cwd, umask: caller.umask, standardInput }).catch(
    (error) => {
      throw error instanceof UserError ? new UserError(oneLine(error.message)) : error;
    },
  );
  await (job.action === "list" ? printRows(context, ids) : printBytes(context, bytes));
}
