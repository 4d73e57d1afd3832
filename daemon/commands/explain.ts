import { type LinkReport, loadReport, type RecompiledReport, type TargetReport } from "../link/report.js";
import { unique } from "../system/collections.js";
import { UserError } from "../system/errors.js";
import { formatDuration, listSome, plural } from "../system/text.js";
import { nameOf } from "../targets/target.js";
import { type CommandContext, printJson, printLines } from "./context.js";

const OUTCOMES: Readonly<Record<LinkReport["outcome"], string>> = {
  linked: "linked",
  failed: "failed",
  "no-device-code": "had no device code, and went straight to the host linker",
  "stock-wrapper": "went to the stock wrapper",
};

const MOST_PARTITIONS = 8;

function describeWork(target: TargetReport): string {
  const { isReused, isDownloaded, mode, partitionCount, downloadedPartitionCount, recompiled } = target;
  const downloads = downloadedPartitionCount > 0 ? ` (${downloadedPartitionCount} from the shared cache)` : "";
  const nodes = recompiled.flatMap(({ node }) => node ?? []);
  const afar = nodes.length > 0 ? `, ${nodes.length} of them on ${listSome(unique(nodes).sort())}` : "";
  if (isDownloaded) return "image reused from the shared cache";
  if (isReused) return "image reused";
  if (mode === "whole-program") return "linked as a whole program";
  return `${plural(partitionCount, "partition")}, ${partitionCount - recompiled.length} reused${downloads} and ${recompiled.length} recompiled${afar}`;
}

function describePartition({ kind, roots, causes, durationMs }: RecompiledReport): string {
  const cause = causes.length > 0 ? `, after a change in ${listSome(causes)}` : "";
  return `${formatDuration(durationMs).padStart(9)}  ${kind === "code" ? "" : `${kind}: `}${listSome(roots)}${cause}`;
}

function describeTarget(target: TargetReport): string[] {
  const { changedInputs, wholeProgramReason, sharedKernels, recompiled } = target;
  const unlisted = recompiled.length - MOST_PARTITIONS;
  return [
    `${nameOf(target)}: ${describeWork(target)}`,
    ...(wholeProgramReason ? [`  no partitions, because ${wholeProgramReason}`] : []),
    ...(changedInputs?.length ? [`  changed: ${listSome(changedInputs, 8)}`] : []),
    ...(sharedKernels.length > 0
      ? [`  compiled together, as they use function pointers or call machine code: ${listSome(sharedKernels)}`]
      : []),
    ...recompiled.slice(0, MOST_PARTITIONS).map(describePartition),
    ...(unlisted > 0 ? [`           and ${unlisted} quicker ones, which --json lists`] : []),
  ];
}

function describe(report: LinkReport): string[] {
  const steps = [
    ...report.steps.toSorted((a, b) => a.startMs - b.startMs),
    { name: "in all", target: "", durationMs: report.totalMs },
  ];
  return [
    `${report.output} ${OUTCOMES[report.outcome]} at ${report.finishedAt}${report.reason ? `: ${report.reason}` : ""}`,
    ...report.targets.flatMap((target) => ["", ...describeTarget(target)]),
    "",
    ...steps.map(
      ({ name, target, durationMs }) =>
        `${formatDuration(durationMs).padStart(9)}  ${target && `  ${target}: `}${name}`,
    ),
  ];
}

export async function explain(
  context: CommandContext,
  output: string | undefined,
  options: { json?: boolean },
): Promise<void> {
  await context.services.settle();
  const report = await loadReport(context.services.cache, context.caller.cwd, output);
  if (!report) throw new UserError(`no link ${output === undefined ? "" : `of ${output} `}is on record`);
  await (options.json ? printJson(context, report) : printLines(context, describe(report)));
}
