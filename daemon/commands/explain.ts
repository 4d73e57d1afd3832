import { type LinkReport, loadReport, type TargetReport } from "../link/report.js";
import { UserError } from "../system/errors.js";
import { listSome } from "../system/text.js";
import { nameOf } from "../targets/target.js";
import { type CommandContext, printJson, printLines } from "./context.js";

const OUTCOMES: Readonly<Record<LinkReport["outcome"], string>> = {
  linked: "linked",
  failed: "failed",
  "no-device-code": "had no device code, and went straight to the host linker",
  "stock-wrapper": "went to the stock wrapper",
};

function duration(ms: number): string {
  return ms < 1000 ? `${ms.toFixed(ms < 10 ? 1 : 0)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

function describeTarget(target: TargetReport): string[] {
  const changed = target.changedInputs?.length ? [`  changed: ${listSome(target.changedInputs, 8)}`] : [];
  return [`${nameOf(target)}: ${target.isReused ? "image reused" : "linked as a whole program"}`, ...changed];
}

function describe(report: LinkReport): string[] {
  const steps = report.steps.filter(({ target }) => target === "");
  return [
    `${report.output} ${OUTCOMES[report.outcome]} at ${report.finishedAt}${report.reason ? `: ${report.reason}` : ""}`,
    ...report.targets.flatMap((target) => ["", ...describeTarget(target)]),
    "",
    ...[...steps, { name: "in all", durationMs: report.totalMs }].map(
      ({ name, durationMs }) => `${duration(durationMs).padStart(9)}  ${name}`,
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
