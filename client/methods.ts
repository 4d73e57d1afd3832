/** What each method of a `call` takes and gives. Paths are relative to the request's folder. */

import type { LinkReport } from "./report.js";
import type { CheckResult, ExtractResult, ImageFormat, ImagesResult } from "./results.js";

export interface ImagesParams {
  readonly paths: readonly string[];
  /** Only images built for this arch. */
  readonly arch?: string | undefined;
  /** List each image's kernels too. */
  readonly kernels?: boolean | undefined;
}

export interface CheckParams {
  readonly paths: readonly string[];
  /** The default is this machine's. */
  readonly gpus?: readonly string[] | undefined;
}

/** With neither `output` nor `outDir`, the result holds the bytes. */
export interface ExtractParams {
  readonly file: string;
  readonly arch?: string | undefined;
  /** Only the best image for this GPU from each container. */
  readonly gpu?: string | undefined;
  readonly format?: ImageFormat | undefined;
  /** Make an offload bundle, whether one image matches or many. */
  readonly bundle?: boolean | undefined;
  readonly output?: string | undefined;
  readonly outDir?: string | undefined;
}

export interface LinkOutcome {
  /** What `offlink link` would exit with. */
  readonly status: number;
  /** Null for a dry run, or arguments that could not be read. */
  readonly report: LinkReport | null;
}

export interface WatchStatus {
  /** `waiting` is for a spare core, or for a link to end. */
  readonly state: "idle" | "waiting" | "compiling";
  /** The outputs whose inputs are watched. */
  readonly links: readonly string[];
  /** Those given to `offlink watch`. */
  readonly folders: readonly { readonly path: string; readonly scannedFiles: number }[];
  /** Since the daemon started. */
  readonly partitionsCompiledAhead: number;
}

/** Without a daemon, what describes one is null. */
export interface Status {
  readonly running: boolean;
  readonly pid: number | null;
  readonly version: string;
  readonly cacheDir: string | null;
  readonly socket: string | null;
  readonly log: string | null;
  readonly uptimeSeconds: number | null;
  readonly memoryBytes: number | null;
  /** Not counting questions about the status. */
  readonly activeCommands: number;
  readonly watch: WatchStatus | null;
}

export interface Methods {
  link: { params: { readonly args: readonly string[] }; result: LinkOutcome };
  images: { params: ImagesParams; result: ImagesResult };
  check: { params: CheckParams; result: CheckResult };
  extract: { params: ExtractParams; result: ExtractResult };
  explain: { params: { readonly output?: string | undefined }; result: LinkReport | null };
  status: { params: Record<string, never>; result: Status };
}

export type Method = keyof Methods;
