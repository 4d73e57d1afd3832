import type { OffloadKind } from "../images/offload-binary.js";
import type { ImageContents } from "../inputs/scan.js";
import type { SharedCache } from "../remote/shared-cache.js";
import type { Lane } from "../system/scheduler.js";
import type { Scratch } from "../system/scratch.js";
import type { Settings } from "../system/settings.js";
import type { Timeline } from "../system/timeline.js";
import type { Target } from "../targets/target.js";
import type { ProbeContext } from "../toolchain/probe.js";
import type { Toolchain } from "../toolchain/toolchain.js";

export interface DeviceInput extends ImageContents {
  /** The user's object or archive member that it came from. */
  readonly label: string;
  readonly features: string;
}

/** All that goes into the image for one target. */
export interface DeviceGroup {
  readonly target: Target;
  readonly kinds: readonly OffloadKind[];
  readonly inputs: readonly DeviceInput[];
}

/** What one link lends to its device work. */
export interface Workshop extends ProbeContext {
  readonly toolchain: Toolchain;
  readonly settings: Settings;
  readonly lane: Lane;
  /** For images and partitions, which other machines can use too. */
  readonly shared: SharedCache;
  readonly scratch: Scratch;
  readonly timeline: Timeline;
  /** For trouble that belongs to this link, and not to its stored results. */
  readonly warn: (warning: string) => void;
  /** Shows a command, if the link is verbose. */
  readonly echo: (argv: readonly string[]) => void;
  /** Under `--save-temps`, stores a stage's file for the user. */
  readonly keep: ((name: string, pieces: readonly Uint8Array[]) => void) | undefined;
}
