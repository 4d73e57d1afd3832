/** The library's side of the commands: the same work, with data for a result. */

import * as v from "valibot";
import type { LinkOutcome, Method, Methods } from "../../client/methods.js";
import { IMAGE_FORMATS } from "../../client/results.js";
import { checkFiles } from "../inspect/check.js";
import { extractImages } from "../inspect/extract.js";
import { listImages } from "../inspect/images.js";
import { loadReport } from "../link/report.js";
import { asBuffer } from "../system/bytes.js";
import { UserError } from "../system/errors.js";
import { validate } from "../system/validate.js";
import type { CommandContext } from "./context.js";
import { statusOf } from "./lifecycle.js";
import { runLink } from "./link.js";

type Handler<M extends Method> = (params: unknown, context: CommandContext) => Promise<Methods[M]["result"]>;

const SIGNAL_STATUS = 128;
/** An answer is one frame, and no other client is served while it is packed. */
const MAX_ANSWER_SIZE = 2 ** 30;

const text = v.pipe(v.string(), v.excludes("\0", "expected no NUL"));
const texts = v.array(text);

function method<Entries extends v.ObjectEntries, Result>(
  entries: Entries,
  run: (params: v.InferOutput<v.StrictObjectSchema<Entries, undefined>>, context: CommandContext) => Promise<Result>,
): (params: unknown, context: CommandContext) => Promise<Result> {
  const schema = v.strictObject(entries);
  return (params, context) => run(validate(schema, withoutNils(params), "params"), context);
}

/** msgpack has no `undefined`, so a client may send nil for what it leaves out. */
function withoutNils(params: unknown): unknown {
  return params instanceof Object
    ? Object.fromEntries(Object.entries(params).filter(([, value]) => value !== null))
    : params;
}

async function explain(
  output: string | undefined,
  { services, caller }: CommandContext,
): Promise<Methods["explain"]["result"]> {
  await services.settle();
  return (await loadReport(services.cache, caller.cwd, output)) ?? null;
}

/** A client that cannot become another program runs it instead. */
async function link(args: string[], context: CommandContext): Promise<LinkOutcome> {
  const caller = { ...context.caller, argv: args, rawArgv: args };
  let output: string | undefined;
  const ending = await runLink(args, { ...context, caller }, ({ command }) => {
    output = command.output;
  });
  const report = output === undefined ? null : await explain(output, context);
  if (ending.type === "exit") return { status: ending.status, report };
  const argv = ending.argv.map((word) => (typeof word === "string" ? word : asBuffer(word).toString()));
  const { error, signal, status } = await caller.run(argv);
  if (error) throw new UserError(`cannot run ${argv[0]}: ${error}`);
  return { status: signal ? SIGNAL_STATUS + signal : status, report };
}

const METHODS: { readonly [M in Method]: Handler<M> } = {
  link: method({ args: texts }, ({ args }, context) => link(args, context)),
  images: method({ paths: texts, arch: v.optional(text), kernels: v.optional(v.boolean()) }, (params, { caller }) =>
    listImages({ ...params, cwd: caller.cwd, signal: caller.signal }),
  ),
  check: method({ paths: texts, gpus: v.optional(texts) }, (params, { caller }) => checkFiles(params, caller)),
  extract: method(
    {
      ...v.entriesFromList(["arch", "gpu", "output", "outDir"], v.optional(text)),
      file: text,
      format: v.optional(v.picklist(IMAGE_FORMATS)),
      bundle: v.optional(v.boolean()),
    },
    async (params, { caller: { cwd, umask, signal } }) => {
      if (params.arch && params.gpu) throw new UserError("give arch or gpu, not both");
      if (params.output && params.outDir) throw new UserError("give output or outDir, not both");
      const result = await extractImages(params, { cwd, umask }, signal);
      if (result.bytes && result.bytes.length > MAX_ANSWER_SIZE)
        throw new UserError(`${params.file}: the result is more than the limit of 1 GiB for bytes; give an output`);
      return result;
    },
  ),
  explain: method({ output: v.optional(text) }, ({ output }, context) => explain(output, context)),
  status: method({}, async (_, context) => statusOf(context)),
};

export function callMethod(name: string, params: unknown, context: CommandContext): Promise<unknown> {
  if (!Object.hasOwn(METHODS, name)) throw new UserError(`method: expected one of ${Object.keys(METHODS).join(", ")}`);
  return METHODS[name as Method](params, context);
}
