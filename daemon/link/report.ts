/** What `offlink explain` tells of a link. The last one for each output is kept in the cache. */

import { resolve } from "node:path";
import type { LinkReport, RecompiledReport, TargetReport } from "../../client/report.js";
import { type Cache, cacheKey } from "../cache/cache.js";
import { keyOf } from "../targets/target.js";
import type { DeviceImageResult } from "./device-image.js";

export type { LinkReport, RecompiledReport, TargetReport };

interface StoredReport {
  readonly report: LinkReport;
  /** For each target, the start of each input's digest. */
  readonly digests: Readonly<Record<string, readonly string[]>>;
}

const LATEST = cacheKey("latest link");
const DIGEST_LENGTH = 12;

function keyOfOutput(output: string): string {
  return cacheKey("link report", output);
}

export async function storeReport(
  cache: Cache,
  summary: Omit<LinkReport, "targets" | "finishedAt">,
  images: readonly DeviceImageResult[],
): Promise<void> {
  const previous = await cache.load<StoredReport>(keyOfOutput(summary.output));
  const digests = { ...previous?.digests };
  const targets = images.map(({ target, group: { inputs }, provenance }): TargetReport => {
    const before = digests[keyOf(target)] && new Set(digests[keyOf(target)]);
    digests[keyOf(target)] = inputs.map(({ digest }) => digest.slice(0, DIGEST_LENGTH));
    const changed = before && inputs.filter(({ digest }) => !before.has(digest.slice(0, DIGEST_LENGTH)));
    const changedLabels = new Set(changed?.map(({ label }) => label));
    const { isReused, isDownloaded, downloadedPartitionCount, wholeProgramReason, partitions } = provenance;
    const recompiled = provenance.recompiled.map(({ inputs: labels, ...partition }) => ({
      ...partition,
      causes: labels.filter((label) => changedLabels.has(label)),
    }));
    return {
      ...{ ...target, isReused, mode: partitions ? "partitioned" : "whole-program", wholeProgramReason },
      ...{ isDownloaded, downloadedPartitionCount, partitionCount: 0, sharedKernels: [], ...partitions },
      recompiled: recompiled.sort((a, b) => b.durationMs - a.durationMs),
      changedInputs: changed ? [...changedLabels] : null,
    };
  });
  const report = { ...summary, finishedAt: new Date().toISOString(), targets };
  cache.put(keyOfOutput(summary.output), { report, digests } satisfies StoredReport);
  cache.put(LATEST, summary.output);
}

/** Of the last link of `output`, or with none given, of the last link of all. */
export async function loadReport(
  cache: Cache,
  cwd: string,
  output: string | undefined,
): Promise<LinkReport | undefined> {
  const path = output === undefined ? await cache.load<string>(LATEST) : resolve(cwd, output);
  return path === undefined ? undefined : (await cache.load<StoredReport>(keyOfOutput(path)))?.report;
}
