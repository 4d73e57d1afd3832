import { basename } from "node:path";
import type { Workshop } from "../device/workshop.js";
import { quoteWord } from "../inputs/response-files.js";
import type { Caller } from "../system/caller.js";
import { writeOutput } from "../system/files.js";
import { printable } from "../system/text.js";
import type { WrapperCommand } from "./arguments.js";

/** The stock wrapper's shape, in which CMake looks for the linker's line. */
export function echoFor(command: WrapperCommand, caller: Caller): Workshop["echo"] {
  return ([program, ...args]) => {
    if (!command.isVerbose) return;
    // CMake reads the linker's folders from this line.
    const words = args.map((arg) => (/[\s"'\\]/.test(arg) ? quoteWord(arg) : arg));
    caller.write(2, printable(` ${quoteWord(program ?? "")} ${words.join(" ")}\n`));
  };
}

export function keepFor(command: WrapperCommand, caller: Caller): Workshop["keep"] {
  if (!command.saveTemps || command.isDryRun) return undefined;
  const prefix = command.saveTemps === "cwd" ? basename(command.output) : command.output;
  return (name, pieces) => writeOutput(caller, `${prefix}.${name.replace(/[/\p{Cc}]/gu, "_")}`, pieces);
}
