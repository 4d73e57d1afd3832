/** Tells whether a compiler command reaches offlink. The driver is asked, with `-###`, which runs nothing. */

import { basename } from "node:path";
import { splitWords } from "../inputs/response-files.js";
import { UserError } from "../system/errors.js";
import { findProgram, inFolder, searchPathOf } from "../system/files.js";
import { isOurLauncher } from "../system/installation.js";
import { runTool, type Surroundings, succeeded } from "../system/processes.js";
import { type CommandContext, ExitStatus, printJson, printLines } from "./context.js";

type Job = readonly string[];

interface Verdict {
  /** Null for a command that only compiles, and leaves its device code to a later link. */
  readonly reaches: boolean | null;
  /** Without these it does not reach offlink. */
  readonly missingFlags: readonly string[];
  readonly notes: readonly string[];
}

/** Any other program might ignore `-###`, and do its work. */
const DRIVER_NAME = /clang|flang|^(hipcc|ccache|sccache|cc|CC|c\+\+|ftn|mpi(cc|CC|cxx|c\+\+|f90|fort)(\.\w+)?)$/;
/** Each is tried in turn. The last sends any link to the wrapper. */
const CANDIDATE_FLAGS = ["--offload-new-driver", "--offload-link"];
const BINDIR_FLAG = '-B "$(offlink bindir)"';

async function jobsOf(argv: readonly string[], surroundings: Surroundings): Promise<Job[]> {
  const result = await runTool([...argv, "-###"], surroundings);
  const lines = result.stderr.split("\n");
  const errors = lines.filter((line) => /^\S+: (fatal )?error: /.test(line));
  if (!succeeded(result) || errors.length > 0)
    throw new UserError(`${argv[0]} refuses the command:\n${errors.join("\n") || result.stderr.trimEnd()}`);
  if (!/(clang|flang)\S* version/.test(result.stderr))
    throw new UserError(`${argv[0]} is not clang, and only clang calls offlink`);
  return lines.filter((line) => line.startsWith(' "')).map(splitWords);
}

function findJob(jobs: readonly Job[], name: RegExp): Job | undefined {
  return jobs.find(([program = ""]) => name.test(basename(program)));
}

function wrapperOf(jobs: readonly Job[]): string | undefined {
  return findJob(jobs, /^clang-linker-wrapper/)?.[0];
}

async function flagThatAddsWrapper(argv: readonly string[], surroundings: Surroundings): Promise<string | undefined> {
  for (const flag of CANDIDATE_FLAGS) {
    if (wrapperOf(await jobsOf([...argv, flag], surroundings).catch(() => []))) return flag;
  }
  return undefined;
}

function notesOn(jobs: readonly Job[], { env }: Surroundings): string[] {
  const makesHostObjects = jobs.some(
    (job) => job.includes("-fopenmp-is-target-device") && (job.includes("-emit-obj") || job.includes("-S")),
  );
  return [
    ...(findJob(jobs, /^ptxas$/) || makesHostObjects
      ? ["its device code is compiled to machine code, which cannot be relinked kernel by kernel; add -foffload-lto"]
      : []),
    ...(env.OFFLINK_DISABLE === "1"
      ? ["OFFLINK_DISABLE=1 is set, so offlink hands every link to the stock wrapper"]
      : []),
  ];
}

async function judge(argv: readonly string[], surroundings: Surroundings): Promise<Verdict> {
  const jobs = await jobsOf(argv, surroundings);
  const notes = notesOn(jobs, surroundings);
  const flag = wrapperOf(jobs) ? undefined : await flagThatAddsWrapper(argv, surroundings);
  const wrapper = wrapperOf(flag ? await jobsOf([...argv, flag], surroundings) : jobs);
  if (!wrapper) return { reaches: null, missingFlags: [], notes };
  const isOurs = isOurLauncher(inFolder(surroundings.cwd, wrapper));
  const missingFlags = [...(flag ? [flag] : []), ...(isOurs ? [] : [BINDIR_FLAG])];
  return {
    reaches: missingFlags.length === 0,
    missingFlags,
    notes: [...(isOurs ? [] : [`clang would find ${wrapper}`]), ...notes],
  };
}

export async function doctorCommand(
  context: CommandContext,
  [name = "", ...args]: readonly string[],
  options: { json?: boolean },
): Promise<void> {
  const { cwd, env } = context.caller;
  if (!DRIVER_NAME.test(basename(name))) throw new UserError(`${name}: expected a clang command`);
  const program = name.includes("/") ? inFolder(cwd, name) : findProgram(name, searchPathOf(env.PATH, cwd));
  if (!program) throw new UserError(`cannot find ${name} on PATH`);

  const verdict = await judge([program, ...args], context.caller);
  if (verdict.reaches === false) context.status = ExitStatus.no;
  if (options.json) return printJson(context, verdict);
  const finding =
    verdict.reaches === null
      ? "This command links no device code, so it needs no offlink. Check the command that links its output."
      : verdict.reaches
        ? "This command reaches offlink."
        : `This command does not reach offlink. Add ${verdict.missingFlags.join(" ")}`;
  return printLines(context, [finding, ...verdict.notes.map((note) => `note: ${note}`)]);
}
