/** What each link adds to `offlink cache stats`. */

import { resolve } from "node:path";
import type { LinkReport } from "../../client/report.js";
import { cacheKey } from "../cache/cache.js";
import { nameOf } from "../targets/target.js";
import type { DeviceImageResult } from "./device-image.js";
import type { LinkRequest } from "./request.js";

export type Counter =
  | `links:${LinkReport["outcome"]}`
  | `${"images" | "partitions"}:${"hits" | "misses"}`
  | `${"wholeProgram" | "handOffs"}:${string}`
  | "partitions:ahead"
  | "savedMs"
  | "failedWrites";

/** Of the partitions that have been compiled for one target of one output, or of its whole-program links. */
interface Cost {
  readonly count: number;
  readonly totalMs: number;
}

const MAX_REASON_LENGTH = 200;

async function tallyImage(
  { target, provenance }: DeviceImageResult,
  request: LinkRequest,
): Promise<[Counter, number][]> {
  const { isReused, partitions, recompiled, wholeProgramReason } = provenance;
  const { cache } = request.services;
  const jobs = partitions
    ? recompiled
    : request.timeline.spans.filter((span) => span.name === "whole-program link" && span.target === nameOf(target));
  const reusedCount = Math.max(0, (partitions?.partitionCount ?? 1) - jobs.length);

  const key = cacheKey("cost", resolve(request.caller.cwd, request.command.output), nameOf(target), !partitions);
  const before = await cache.get<Cost>(key);
  const cost: Cost = {
    count: (before?.count ?? 0) + jobs.length,
    totalMs: jobs.reduce((sum, job) => sum + job.durationMs, before?.totalMs ?? 0),
  };
  if (jobs.length > 0) cache.put(key, cost);
  return [
    [isReused ? "images:hits" : "images:misses", 1],
    ["partitions:hits", partitions && !isReused ? reusedCount : 0],
    ["partitions:misses", recompiled.length],
    [`wholeProgram:${wholeProgramReason?.slice(0, MAX_REASON_LENGTH)}`, wholeProgramReason ? 1 : 0],
    ["savedMs", cost.count > 0 ? Math.round((reusedCount * cost.totalMs) / cost.count) : 0],
  ];
}

export async function tally(
  request: LinkRequest,
  { outcome, reason }: Pick<LinkReport, "outcome" | "reason">,
): Promise<void> {
  const { services } = request;
  services.count(`links:${outcome}`);
  if (outcome === "stock-wrapper") services.count(`handOffs:${reason?.slice(0, MAX_REASON_LENGTH)}`);
  for (const image of request.images) {
    for (const [counter, amount] of await tallyImage(image, request)) services.count(counter, amount);
  }
}
