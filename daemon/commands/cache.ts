import prettyBytes from "pretty-bytes";
import table from "text-table";
import type { Counter } from "../link/tally.js";
import { UserError } from "../system/errors.js";
import { readSettings } from "../system/settings.js";
import { formatDuration } from "../system/text.js";
import { type CommandContext, printJson, printLines } from "./context.js";

const MOST_REASONS = 10;

function describeReasons(heading: string, counts: Readonly<Record<string, number>>): string[] {
  const lines = Object.entries(counts).map(([reason, count]) => `${String(count).padStart(7)}  ${reason}`);
  const more =
    lines.length > MOST_REASONS ? [`         and ${lines.length - MOST_REASONS} more, which --json lists`] : [];
  return lines.length > 0 ? ["", heading, ...lines.slice(0, MOST_REASONS), ...more] : [];
}

function describeHits({ hits, misses }: { hits: number; misses: number }): string {
  return `${hits} reused, ${misses} made${hits > 0 ? ` (${Math.floor((100 * hits) / (hits + misses))}% reused)` : ""}`;
}

export async function cacheStats(context: CommandContext, options: { json?: boolean }): Promise<void> {
  const { cache } = context.services;
  await context.services.settle();
  const counters = await cache.statistics.read();
  const count = (name: Counter): number => counters.get(name) ?? 0;
  const byReason = (prefix: Counter): Record<string, number> =>
    Object.fromEntries(
      [...counters]
        .filter(([name]) => name.startsWith(prefix))
        .sort(([, a], [, b]) => b - a)
        .map(([name, amount]) => [name.slice(prefix.length), amount]),
    );
  const facts = {
    cacheDir: cache.folder || null,
    ...(await cache.measure()),
    maxBytes: readSettings(context.caller.env).cacheSize,
    links: {
      linked: count("links:linked"),
      failed: count("links:failed"),
      noDeviceCode: count("links:no-device-code"),
      handedOff: count("links:stock-wrapper"),
    },
    images: { hits: count("images:hits"), misses: count("images:misses") },
    partitions: {
      hits: count("partitions:hits"),
      misses: count("partitions:misses"),
      ahead: count("partitions:ahead"),
    },
    savedMs: count("savedMs"),
    failedWrites: count("failedWrites"),
    wholeProgram: byReason("wholeProgram:"),
    handOffs: byReason("handOffs:"),
  };
  if (options.json) return printJson(context, facts);
  const { links, partitions } = facts;
  const size = (bytes: number): string => prettyBytes(bytes, { binary: true });
  const rows = [
    ["size", `${size(facts.bytes)} of ${size(facts.maxBytes)}; entries: ${facts.entries}`],
    [
      "links",
      `${links.linked} done, ${links.failed} failed, ${links.noDeviceCode} with no device code, ${links.handedOff} handed off`,
    ],
    ["images", describeHits(facts.images)],
    ["partitions", `${describeHits(partitions)}; ${partitions.ahead} compiled ahead`],
    ["saved", `about ${formatDuration(facts.savedMs)} of compiling`],
    ...(facts.failedWrites > 0 ? [["failed writes", `${facts.failedWrites}; is the disk full or read-only?`]] : []),
  ];
  return printLines(context, [
    facts.cacheDir ?? "There is no cache folder; set HOME or OFFLINK_CACHE_DIR.",
    table(rows.map((row) => ["", ...row])).replace(/^ */gm, "  "),
    ...describeReasons("Images linked as a whole program:", facts.wholeProgram),
    ...describeReasons("Links handed to the stock wrapper:", facts.handOffs),
  ]);
}

export async function cacheClear(context: CommandContext): Promise<void> {
  const { services, daemon } = context;
  await daemon?.workAhead.forget();
  await services.settle();
  const before = await services.cache.measure();
  const stuckCount = await services.cache.clear();
  if (stuckCount > 0) throw new UserError(`cannot remove ${stuckCount} of the entries in ${services.cache.folder}`);
  await services.cache.statistics.clear();
  await printLines(context, [`Removed ${prettyBytes(before.bytes, { binary: true })} from the cache.`]);
}
