/** A cold link and a one-kernel edit beside the stock default, for other languages and flags. */

import { type Results, race, type Suite } from "./measure.js";
import type { Shape } from "./programs.js";
import { AMD_ARCHS, Workload } from "./workload.js";

function coldAndEdit(label: string, shape: Shape, archs: string, flags: string, results: Results): Promise<void> {
  return Workload.use(shape, archs, flags, async (workload) => {
    const cold = await race(3, { stock: () => workload.timeStock(), offlink: () => workload.timeCold() });
    const beside = { baseline: "stock default", baselineMs: cold.stock };
    results.compare({ name: `${label}, cold`, offlinkMs: cold.offlink, ...beside });
    await workload.compareImages(label, results);
    const edit = await race(7, { offlink: () => workload.afterKernelEdit(() => workload.timeOfflink()) });
    results.compare({ name: `${label}, one kernel edited`, offlinkMs: edit.offlink, ...beside });
  });
}

export const openMp: Suite = (results) => {
  const shape = { language: "openmp", files: 17, kernelsPerFile: 12, seed: 2 } as const;
  return coldAndEdit("OpenMP -O2", shape, "gfx90a,sm_80", "-O2 -foffload-lto", results);
};

export const debug: Suite = async (results) => {
  const shape = { language: "hip", files: 16, kernelsPerFile: 16, seed: 3 } as const;
  for (const flags of ["-O2 -g", "-O0"]) await coldAndEdit(`HIP ${flags}`, shape, AMD_ARCHS, flags, results);
};
