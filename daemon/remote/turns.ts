import { getOrCreate } from "../system/collections.js";

/** Lets a few work at once. Those who wait are served by turns, so that a large link does not hold up a small one. */
export class Turns {
  /** By the signal that stands for their link. */
  private readonly queues = new Map<AbortSignal, { start(): void; cancel(reason: unknown): void }[]>();
  private readonly known = new WeakSet<AbortSignal>();

  constructor(private free: number) {}

  async run<T>(signal: AbortSignal, work: () => Promise<T>): Promise<T> {
    signal.throwIfAborted();
    if (this.free > 0) this.free--;
    else await this.wait(signal);
    try {
      return await work();
    } finally {
      this.passOn();
    }
  }

  private wait(signal: AbortSignal): Promise<void> {
    if (!this.known.has(signal)) {
      this.known.add(signal);
      signal.addEventListener("abort", () => {
        for (const { cancel } of this.queues.get(signal) ?? []) cancel(signal.reason);
        this.queues.delete(signal);
      });
    }
    return new Promise((start, cancel) => getOrCreate(this.queues, signal, () => []).push({ start, cancel }));
  }

  private passOn(): void {
    for (const [signal, queue] of this.queues) {
      this.queues.delete(signal);
      queue.pop()?.start();
      if (queue.length > 0) this.queues.set(signal, queue);
      return;
    }
    this.free++;
  }
}
