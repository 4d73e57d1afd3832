import type { ExtractParams } from "../../client/methods.js";
import { extractImages } from "../inspect/extract.js";
import { isStandardOutput } from "../inspect/outputs.js";
import { UserError } from "../system/errors.js";
import { type CommandContext, printLines } from "./context.js";
import { printBytes } from "./inspection.js";

export async function extract(
  context: CommandContext,
  file: string,
  options: Omit<ExtractParams, "file">,
): Promise<void> {
  const { cwd, umask, signal } = context.caller;
  if (!options.output && !options.outDir)
    throw new UserError("say where the images go: -o FILE, -o - or --out-dir FOLDER");
  const output = options.output && isStandardOutput(options.output) ? undefined : options.output;
  const { images, bytes } = await extractImages({ ...options, file, output }, { cwd, umask }, signal);
  if (bytes) await printBytes(context, bytes);
  if (options.outDir)
    await printLines(
      context,
      images.flatMap((image) => image.output ?? []),
    );
}
