import type { ContainerFormat, ImageFormat, OffloadKind } from "../../client/results.js";
import type { Target } from "../targets/target.js";
import type { Contents } from "./contents.js";

/** One entry of a container, as its labels describe it. */
export interface Entry extends Target {
  readonly offloadKind: OffloadKind | null;
  readonly contents: Contents;
  /** Only where the label can be trusted, and the bytes need not or cannot be read. */
  readonly format?: ImageFormat;
  /** As a bundle spells it. */
  readonly id?: string;
  /** Of a bundle's entry for the host, which is no device image. */
  readonly isHost?: boolean;
  /** Ten times the major version plus the minor. */
  readonly ptxVersion?: number;
}

/** The images that were built from one body of code. A runtime loads one of them. */
export interface Container {
  readonly format: ContainerFormat;
  readonly entries: readonly Entry[];
  readonly section?: string;
  /** Its code has a device link ahead of it. */
  readonly isRelocatable?: boolean;
  /** Kept for later device links, beside the finished code that the runtime loads. */
  readonly isSuperseded?: boolean;
  /** What starts a comment in a text bundle. */
  readonly comment?: string;
}
