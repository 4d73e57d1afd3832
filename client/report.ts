/** What `explain` tells of a link. */

export interface Span {
  readonly name: string;
  /** Empty for a step of the link as a whole. */
  readonly target: string;
  readonly startMs: number;
  readonly durationMs: number;
}

export interface RecompiledReport {
  readonly kind: "code" | "shared" | "data";
  /** The kernels, functions or variables that it defines. */
  readonly roots: readonly string[];
  /** Small partitions that were compiled in one batch divide its time by their sizes. */
  readonly durationMs: number;
  /** The cluster's node that compiled it, or null for this machine. */
  readonly node: string | null;
  /** The changed inputs that it draws on. */
  readonly causes: readonly string[];
}

export interface TargetReport {
  readonly triple: string;
  readonly arch: string;
  /** The whole image came from the cache. */
  readonly isReused: boolean;
  /** It came from the team's cache. */
  readonly isDownloaded: boolean;
  /** Of the reused partitions, those that came from there. */
  readonly downloadedPartitionCount: number;
  readonly mode: "partitioned" | "whole-program";
  readonly wholeProgramReason: string | null;
  readonly partitionCount: number;
  readonly recompiled: readonly RecompiledReport[];
  /** The kernels that share one partition, since they use function pointers or meet machine code. */
  readonly sharedKernels: readonly string[];
  /** Those whose device code differs from the last link's, or that are new. Null on a first link. */
  readonly changedInputs: readonly string[] | null;
}

export interface LinkReport {
  readonly output: string;
  /** ISO 8601. */
  readonly finishedAt: string;
  readonly outcome: "linked" | "failed" | "no-device-code" | "stock-wrapper";
  /** Why it failed, or went to the stock wrapper. */
  readonly reason: string | null;
  readonly totalMs: number;
  readonly steps: readonly Span[];
  readonly targets: readonly TargetReport[];
}
