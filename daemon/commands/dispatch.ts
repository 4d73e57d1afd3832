import type { Ending } from "../../client/protocol.js";
import { runWrapper } from "../link/wrapper.js";
import { describeError, UserError } from "../system/errors.js";
import { log } from "../system/log.js";
import { printable } from "../system/text.js";
import type { CommandContext } from "./context.js";

const ERROR_STATUS = 2;

async function runOwnCommand(args: readonly string[], context: CommandContext): Promise<Ending> {
  // Loaded late, so that a link in a new process does not wait for it.
  const { runProgram } = await import("./program.js");
  return { type: "exit", status: await runProgram(args, context) };
}

async function runBundler(args: readonly string[], context: CommandContext): Promise<Ending> {
  await (await import("./bundler.js")).bundler(context, args);
  return { type: "exit", status: 0 };
}

/** With a linker named, `--version` and `--help` are a build system's questions for that linker. */
function runLink(args: readonly string[], context: CommandContext): Promise<Ending> {
  const [only = "--help"] = args;
  if (args.length <= 1 && /^--?version$/.test(only)) return runOwnCommand(["--version"], context);
  if (args.length <= 1 && /^(--?help(-hidden)?|-h)$/.test(only)) return runOwnCommand(["help", "link"], context);
  return runWrapper(args, context.caller, context.services, () => {});
}

/** The launcher's name and first argument choose the command. */
export async function dispatch(context: CommandContext): Promise<Ending> {
  const { caller } = context;
  const [program = "", ...args] = caller.argv;
  try {
    if (program.endsWith("clang-linker-wrapper")) return await runLink(args, context);
    if (args[0] === "link") return await runLink(args.slice(1), context);
    if (/clang-offload-bundler(-\d+)?$/.test(program)) return await runBundler(args, context);
    if (args[0] === "bundler") return await runBundler(args.slice(1), context);
    return await runOwnCommand(args, context);
  } catch (error) {
    if (!(error instanceof UserError) && !caller.signal.aborted) log(`internal error: ${(error as Error).stack}`);
    caller.write(2, printable(`offlink: error: ${describeError(error)}\n`));
    return { type: "exit", status: ERROR_STATUS };
  }
}
