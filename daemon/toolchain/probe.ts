import { hostname } from "node:os";
import { type Cache, cacheKey } from "../cache/cache.js";
import { getSealed, putSealed } from "../cache/sealed.js";
import { unique } from "../system/collections.js";
import { UserError } from "../system/errors.js";
import { type Fingerprint, fingerprintOf, isUnchanged } from "../system/fingerprint.js";
import { describeFailure, type Environment, runTool, type Surroundings, type ToolResult } from "../system/processes.js";

export interface ProbeContext extends Surroundings {
  readonly cache: Cache;
}

export interface Question {
  readonly argv: readonly [string, ...string[]];
  /** The caller's variables that the tool gets. It gets no others, so none can change the answer unseen. */
  readonly variables?: readonly string[];
  readonly extraEnv?: Environment;
}

export interface Answer<T> {
  readonly value: T;
  /** Files and folders, present or not, a change to any of which may change the answer. */
  readonly witnesses?: readonly string[];
}

interface Stored<T> {
  readonly value: T;
  readonly fingerprints: readonly Fingerprint[];
}

const ALWAYS_PASSED = ["PATH", "LD_LIBRARY_PATH"];

/** Asks a tool about itself. Starting clang costs as much as a small link, so the answer is kept while it holds. */
export async function probe<T>(
  context: ProbeContext,
  question: Question,
  interpret: (result: ToolResult) => Answer<T>,
): Promise<T> {
  const { cache, cwd, signal } = context;
  const { argv, variables = [], extraEnv } = question;
  const env = {
    ...Object.fromEntries([...ALWAYS_PASSED, ...variables].map((name) => [name, context.env[name]])),
    ...extraEnv,
  };
  const hasRelativePath = [...argv.slice(1), ...Object.values(env)].some((text) =>
    /(^|[=:]|^-[LB])(\.|[\w-]+\/)/.test(text ?? ""),
  );
  const key = cacheKey("probe", hostname(), argv, env, hasRelativePath && cwd);
  const stored = await getSealed<Stored<T>>(cache, key);
  if (stored?.fingerprints.every(isUnchanged)) return stored.value;

  const tool = fingerprintOf(argv[0]);
  const result = await runTool(argv, { cwd, env, signal });
  // Half an answer would be taken for the whole, and kept.
  if (result.signal) throw new UserError(`${argv[0]} ${describeFailure(result)}\n${result.stderr}`.trimEnd());
  const { value, witnesses = [] } = interpret(result);
  const fingerprints = [tool, ...unique(witnesses).map((path) => fingerprintOf(path))];
  if (fingerprints.every(({ isTrusted }) => isTrusted))
    putSealed(cache, key, { value, fingerprints } satisfies Stored<T>);
  return value;
}
