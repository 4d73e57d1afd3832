/** How a cold link grows with ten times the kernels, in many files and in one. */

import prettyBytes from "pretty-bytes";
import { childrenOf, readProc } from "../test/support/daemon.js";
import { race, type Suite } from "./measure.js";
import { Workload } from "./workload.js";

const MEMORY_CAP = "1G";

/** The sum of the peaks of a process and of its children that are still there, which is no less than their joint peak. */
function peakMemoryOf(pid: number): number {
  const peak = 1024 * Number(/^VmHWM:\s*(\d+)/m.exec(readProc(pid, "status"))?.[1] ?? 0);
  return childrenOf(pid).reduce((sum, child) => sum + peakMemoryOf(child), peak);
}

export const suite: Suite = async (results) => {
  for (const layout of ["files of 10", "one file"]) {
    const times: number[] = [];
    for (const count of [200, 2000]) {
      const kernelsPerFile = layout === "one file" ? count : 10;
      const shape = { language: "hip", files: count / kernelsPerFile, kernelsPerFile, seed: 4 } as const;
      await Workload.use(shape, "gfx90a", "-O2", async (workload) => {
        const { cold } = await race(3, { cold: () => workload.timeCold({ env: { OFFLINK_MAX_MEMORY: MEMORY_CAP } }) });
        times.push(cold);
        const memory = prettyBytes(peakMemoryOf((await workload.sandbox.daemonPid()) ?? 0));
        results.note(
          `${count} kernels in ${layout}: cold, under a cap of ${MEMORY_CAP}`,
          `${(cold / 1000).toFixed(2)} s, ${memory}`,
        );
      });
    }
    results.note(`${layout}: growth of the time`, `${((times[1] ?? 0) / (times[0] ?? 1)).toFixed(1)}x`);
  }
};
