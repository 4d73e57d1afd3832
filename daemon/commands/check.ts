import type { FileVerdict, GpuVerdict } from "../../client/results.js";
import { checkFiles } from "../inspect/check.js";
import { groupBy, unique } from "../system/collections.js";
import { compareNaturally, listSome, plural } from "../system/text.js";
import { type CommandContext, ExitStatus, printJson } from "./context.js";
import { printRows, reportErrors } from "./inspection.js";

const MAX_KERNELS_SHOWN = 5;
const MAX_GROUPS_SHOWN = 8;
const MAX_ARCHS_SHOWN = 20;

/** Containers that hold the same archs are told of together. */
function describeGaps({ gaps }: FileVerdict): string[] {
  const groups = [...groupBy(gaps, ({ present }) => listSome(present.toSorted(compareNaturally), MAX_ARCHS_SHOWN))];
  const lines = groups.slice(0, MAX_GROUPS_SHOWN).flatMap(([present, group]) => {
    const members = unique(group.flatMap(({ member }) => member ?? []));
    const kernels = unique(group.flatMap((gap) => gap.kernels ?? []));
    const more = kernels.length - MAX_KERNELS_SHOWN;
    return [
      `built only for ${present}${members.length > 0 ? `, in ${listSome(members)}` : ""}${kernels.length > 0 ? ":" : ""}`,
      ...kernels.slice(0, MAX_KERNELS_SHOWN).map((name) => `  ${name}`),
      ...(more > 0 ? [`  and ${plural(more, "more kernel")}, which --json lists`] : []),
    ];
  });
  if (groups.length > MAX_GROUPS_SHOWN)
    lines.push(`and ${plural(groups.length - MAX_GROUPS_SHOWN, "more set")} of archs`);
  return [...lines, ...unique(gaps.map(({ fix }) => `fix: rebuild with ${fix}`))];
}

function describeFile(verdict: FileVerdict): string[] {
  const { file, neededBy, gaps, containers, selected, notes } = verdict;
  const finding =
    gaps.length > 0
      ? `no image in ${gaps.length} of ${plural(containers, "container")}`
      : `${selected.join(", ") || "no kernels"}${verdict.jit ? ", compiled at load time" : ""}`;
  const details = [...describeGaps(verdict), ...notes.map((note) => `note: ${note}`)];
  return [
    `  ${file}${neededBy ? ` (needed by ${neededBy})` : ""}: ${finding}`,
    ...details.map((line) => `    ${line}`),
  ];
}

function answerOf({ runs, jit, files }: GpuVerdict): string {
  if (!runs) return runs === null ? "cannot tell" : "no";
  return files.length === 0 ? "yes, as there is no device code" : jit ? "yes, by JIT compilation" : "yes";
}

export async function check(
  context: CommandContext,
  paths: readonly string[],
  options: { gpu?: string[]; json?: boolean },
): Promise<void> {
  const result = await checkFiles({ paths, gpus: options.gpu }, context.caller);
  const lines = (gpu: GpuVerdict): string[] => [`${gpu.gpu}: ${answerOf(gpu)}`, ...gpu.files.flatMap(describeFile)];
  await (options.json ? printJson(context, result) : printRows(context, result.gpus.flatMap(lines)));
  await reportErrors(context, result.errors);
  // What could not be read cannot turn a "no" into a "yes".
  if (result.runs === false) context.status = ExitStatus.no;
}
