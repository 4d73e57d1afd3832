import { basename, dirname } from "node:path";
import { Handoff, UserError } from "../system/errors.js";
import { findProgram, inFolder, realPathIfAny, searchPathOf } from "../system/files.js";
import { isOurLauncher } from "../system/installation.js";
import { describeFailure, type Surroundings, succeeded } from "../system/processes.js";
import { type ProbeContext, probe } from "./probe.js";
import { RELEASES, type Release } from "./releases.js";

export interface Toolchain extends Release {
  readonly clang: string;
  readonly major: number;
}

type Asker = Pick<Surroundings, "cwd" | "env"> & { readonly parent: string };

/** A toolchain that puts a script in clang's place gives the program a suffix, as in `clang.real`. */
const DRIVER_NAME = /(^|-)(clang|flang)(\+\+|-\d+|-new|\.\w+)*$/;

/** The real clang behind `path`, which rules out ccache's stand-ins. */
function realClang(path: string | undefined): string | undefined {
  const real = path && realPathIfAny(path);
  return real && /(^|-)clang/.test(basename(real)) ? real : undefined;
}

/** The clang that OFFLINK_LLVM names, else the one that called us, else the one on PATH. */
export function locateClang({ cwd, env, parent }: Asker): string {
  if (env.OFFLINK_LLVM) {
    const prefix = inFolder(cwd, env.OFFLINK_LLVM);
    const named = realClang(findProgram("clang", [`${prefix}/bin`, prefix]));
    if (!named) throw new UserError(`OFFLINK_LLVM=${env.OFFLINK_LLVM}: there is no bin/clang in that folder`);
    return named;
  }
  const calling = DRIVER_NAME.test(basename(parent)) && (realClang(parent) ?? realClang(`${dirname(parent)}/clang`));
  if (calling) return calling;

  const names = ["clang", ...[...RELEASES.keys()].reverse().map((major) => `clang-${major}`)];
  for (const name of names) {
    for (const folder of searchPathOf(env.PATH, cwd)) {
      const clang = realClang(findProgram(name, [folder]));
      if (clang) return clang;
    }
  }
  throw new UserError("cannot find clang on PATH; set OFFLINK_LLVM to the toolchain's folder");
}

export function clangVersion(clang: string, context: ProbeContext): Promise<number> {
  return probe(context, { argv: [clang, "-dumpversion"] }, (result) => {
    if (!succeeded(result)) throw new UserError(`${clang} ${describeFailure(result)}\n${result.stderr}`.trimEnd());
    return { value: Number.parseInt(result.stdout, 10) };
  });
}

export async function loadToolchain(clang: string, context: ProbeContext): Promise<Toolchain> {
  const major = await clangVersion(clang, context);
  const release = RELEASES.get(major);
  if (!release) throw new Handoff(`${clang} is LLVM ${major}, and offlink knows ${[...RELEASES.keys()].join(", ")}`);
  return { ...release, clang, major };
}

/** As the stock wrapper looks: in the given folder, then on PATH. */
export function findTool(
  name: string,
  folder: string | undefined,
  { cwd, env }: Pick<Surroundings, "cwd" | "env">,
): string {
  const tool = findProgram(name, [...(folder ? [inFolder(cwd, folder)] : []), ...searchPathOf(env.PATH, cwd)]);
  if (!tool) throw new UserError(`cannot find ${name} ${folder ? `in ${folder} or ` : ""}on PATH`);
  return tool;
}

export function findStockWrapper(clang: string): string | undefined {
  const wrapper = findProgram("clang-linker-wrapper", [dirname(clang)]);
  return wrapper && !isOurLauncher(wrapper) ? wrapper : undefined;
}
