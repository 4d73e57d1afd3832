/**
 * One link's downloads, and the bound on what they may cost it. A time-out for each request would
 * bound nothing, as a link makes thousands. So the link has one stock of patience, which runs down
 * while it waits for the server with nothing queued for its cores, and which good bytes earn back.
 */

import { entryPayload } from "../cache/entry.js";
import type { Lane } from "../system/scheduler.js";
import { MAX_ENTRY_SIZE, newCancellation, type RemoteServer, statusError } from "./server.js";

export interface Asker {
  readonly signal: AbortSignal;
  readonly lane: Lane;
  readonly warn: (warning: string) => void;
}

const PATIENCE_MS = 3_000;
/** A server that is faster than this is worth waiting for: compiling yields less. */
const BYTES_PER_EARNED_MS = 250;
/** Bytes earn time before they can be checked, but no more than this. */
const MAX_ADVANCE_MS = 60_000;
/** Ticks are counted, and not the clock, so that a stall of our own process is not held against the server. */
const TICK_MS = 50;

export class LookUps {
  private readonly cancellation = newCancellation();
  private patience = PATIENCE_MS;
  private silence = 0;
  private uncheckedBytes = 0;
  private outstanding = 0;
  private ticker: NodeJS.Timeout | undefined;
  private hasWarned = false;

  constructor(
    private readonly server: RemoteServer,
    private readonly asker: Asker,
  ) {
    asker.signal.addEventListener("abort", () => this.cancellation.abort());
  }

  /** A link gives one notice, whatever goes wrong. */
  warn(notice: string | undefined): void {
    if (!notice || this.hasWarned) return;
    this.hasWarned = true;
    this.asker.warn(notice);
  }

  /** The checked payload, or nothing. It fails only if the link is cancelled. */
  async download(key: string): Promise<Uint8Array | undefined> {
    const { signal } = this.cancellation;
    if (this.server.isPaused) return undefined;
    if (this.outstanding++ === 0) this.ticker = setInterval(() => this.tick(), TICK_MS);
    let received = 0;
    const onBytes = (count: number): void => {
      this.silence = 0;
      received += count;
      this.uncheckedBytes += count;
      if (this.uncheckedBytes > 2 * MAX_ENTRY_SIZE) this.giveUp(new Error("it sends more than an entry can hold"));
    };
    try {
      const { status, body } = await this.server.reads.exchange({ key, signal, onBytes });
      if (status === 404) return undefined;
      if (status !== 200) throw statusError(status);
      const payload = entryPayload(key, body);
      // One damaged entry says little of the others, and a writer now replaces it.
      if (!payload) this.warn(`ignoring damaged entries in the shared cache at ${this.server.address.origin}`);
      this.patience = Math.min(PATIENCE_MS, this.patience + (payload?.length ?? 0) / BYTES_PER_EARNED_MS);
      return payload;
    } catch (error) {
      this.giveUp(error);
      this.asker.signal.throwIfAborted();
      return undefined;
    } finally {
      this.uncheckedBytes -= received;
      if (--this.outstanding === 0) clearInterval(this.ticker);
    }
  }

  private tick(): void {
    if (this.asker.lane.waiting.length > 0) return;
    this.patience -= TICK_MS;
    this.silence += TICK_MS;
    const advance = Math.min(MAX_ADVANCE_MS, this.uncheckedBytes / BYTES_PER_EARNED_MS);
    if (this.patience + advance < 0 || this.silence > PATIENCE_MS) this.giveUp(new Error("it is too slow"));
  }

  private giveUp(cause: unknown): void {
    if (this.cancellation.signal.aborted) return;
    this.cancellation.abort();
    if (!this.server.isPaused) this.warn(this.server.pause(cause));
  }
}
