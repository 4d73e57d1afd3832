import type { Span } from "../../client/report.js";

/** Where the time of one link went. */
export class Timeline {
  readonly spans: Span[] = [];
  private readonly origin = performance.now();

  get elapsedMs(): number {
    return performance.now() - this.origin;
  }

  async step<T>(name: string, work: () => T | Promise<T>, target = ""): Promise<T> {
    const startMs = this.elapsedMs;
    try {
      return await work();
    } finally {
      this.spans.push({ name, target, startMs, durationMs: this.elapsedMs - startMs });
    }
  }

  /** Chrome's trace format, with a row for each target. */
  toTrace(granularityMicroseconds: number): string {
    const rows = [...new Set(["", ...this.spans.map((span) => span.target)])];
    const names = rows.map((row, tid) => ({
      ph: "M",
      pid: 1,
      tid,
      name: "thread_name",
      args: { name: row || "offlink" },
    }));
    const events = [{ name: "link", target: "", startMs: 0, durationMs: this.elapsedMs }, ...this.spans]
      .map(({ name, target, startMs, durationMs }) => ({
        ph: "X",
        pid: 1,
        tid: rows.indexOf(target),
        name,
        ts: Math.round(startMs * 1000),
        dur: Math.round(durationMs * 1000),
      }))
      .filter((event) => event.dur >= granularityMicroseconds);
    return JSON.stringify({ traceEvents: [...names, ...events] });
  }
}
