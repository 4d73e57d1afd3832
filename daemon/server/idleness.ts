/** What a daemon does as it stays idle for longer and longer. */

import { log } from "../system/log.js";

export interface IdleStage {
  readonly afterMs: number;
  /** `isStillIdle` turns false as soon as new work has begun. */
  act(isStillIdle: () => boolean): unknown;
}

const LONGEST_TIMER_MS = 2 ** 31 - 1;

export class Idleness {
  private busyCount = 0;
  private timers: NodeJS.Timeout[] = [];

  constructor(private readonly stages: readonly IdleStage[]) {
    this.restart();
  }

  async keepAwake<T>(work: () => Promise<T>): Promise<T> {
    this.busyCount++;
    this.restart();
    try {
      return await work();
    } finally {
      this.busyCount--;
      this.restart();
    }
  }

  restart(): void {
    for (const timer of this.timers) clearTimeout(timer);
    const enter = async ({ act }: IdleStage): Promise<unknown> => act(() => this.timers === timers);
    const timers: NodeJS.Timeout[] = (this.busyCount > 0 ? [] : this.stages).map((stage) =>
      setTimeout(
        () => enter(stage).catch((error) => log(`an idle chore failed: ${error?.stack}`)),
        Math.min(stage.afterMs, LONGEST_TIMER_MS),
      ),
    );
    this.timers = timers;
  }
}
