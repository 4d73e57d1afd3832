import type { Answer, CallRequest, ClientRequest, Ending, LastMessage } from "../../client/protocol.js";
import type { Caller } from "../system/caller.js";
import { describeError, UserError } from "../system/errors.js";
import { log } from "../system/log.js";
import { printable, withoutValues } from "../system/text.js";
import { type CommandContext, ExitStatus } from "./context.js";
import { runLink } from "./link.js";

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
function runWrapperCommand(args: readonly string[], context: CommandContext): Promise<Ending> {
  const [only = "--help"] = args;
  if (args.length <= 1 && /^--?version$/.test(only)) return runOwnCommand(["--version"], context);
  if (args.length <= 1 && /^(--?help(-hidden)?|-h)$/.test(only)) return runOwnCommand(["help", "link"], context);
  return runLink(args, context);
}

/** Returns what to tell the client. */
function noteFailure(error: unknown, caller: Caller): string {
  if (!(error instanceof UserError) && !caller.signal.aborted)
    log(withoutValues(`internal error: ${(error as Error).stack}`, caller.env));
  return describeError(error);
}

/** The launcher's name and first argument choose the command. */
async function runCommand(context: CommandContext): Promise<Ending> {
  const { caller } = context;
  const [program = "", ...args] = caller.argv;
  try {
    if (program.endsWith("clang-linker-wrapper")) return await runWrapperCommand(args, context);
    if (args[0] === "link") return await runWrapperCommand(args.slice(1), context);
    if (/clang-offload-bundler(-\d+)?$/.test(program)) return await runBundler(args, context);
    if (args[0] === "bundler") return await runBundler(args.slice(1), context);
    return await runOwnCommand(args, context);
  } catch (error) {
    caller.write(2, printable(`offlink: error: ${noteFailure(error, caller)}\n`));
    return { type: "exit", status: ExitStatus.error };
  }
}

let methods: typeof import("./methods.js") | undefined;

async function runCall({ method, params }: CallRequest, context: CommandContext): Promise<Answer> {
  try {
    // Kept, since even the import of a loaded module takes as long as a warm call.
    methods ??= await import("./methods.js");
    return { type: "result", value: await methods.callMethod(method, params, context) };
  } catch (error) {
    return { type: "error", message: noteFailure(error, context.caller) };
  }
}

export function isStatusQuestion(request: ClientRequest, { argv }: Caller): boolean {
  return request.type === "call"
    ? request.method === "status"
    : argv[1] === "status" && !/clang-[^/]*$/.test(argv[0] ?? "");
}

/** Never fails. */
export function answer(request: ClientRequest, context: CommandContext): Promise<LastMessage> {
  return request.type === "call" ? runCall(request, context) : runCommand(context);
}
