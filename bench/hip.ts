/** The headline: a large HIP program, linked cold and after edits. */

import { setTimeout as sleep } from "node:timers/promises";
import { race, type Suite } from "./measure.js";
import { AMD_ARCHS, CORES, LARGE_HIP, Workload } from "./workload.js";

const JOBS = `--offload-jobs=${CORES}`;
const THIN_LTO = `${JOBS} -Xoffload-linker --thinlto-cache-dir=thinlto-cache`;
const EDITS = 21;
const COLD_LINKS = 5;
/** Long enough for the daemon to shed memory and let its code generators go. */
const PAUSE_MS = 25_000;

export const suite: Suite = (results) =>
  Workload.use(LARGE_HIP, AMD_ARCHS, "-O2", (full) =>
    Workload.use(LARGE_HIP, AMD_ARCHS, "-O2 -foffload-lto=thin", async (thin) => {
      const cold = await race(COLD_LINKS, {
        stock: () => full.timeStock(),
        parallel: () => full.timeStock(JOBS),
        offlink: () => full.timeCold(),
      });
      results.compare({ name: "cold", offlinkMs: cold.offlink, baseline: "stock default", baselineMs: cold.stock });
      results.compare({ name: "cold", offlinkMs: cold.offlink, baseline: `\`${JOBS}\``, baselineMs: cold.parallel });
      await full.compareImages("-O2", results);

      // The stock default does the same work whatever has changed, so its cold time stands for its relinks.
      await thin.timeStock(THIN_LTO);
      const edit = await race(EDITS, {
        offlink: () => full.afterKernelEdit(() => full.timeOfflink()),
        thin: () => thin.afterKernelEdit(() => thin.timeStock(THIN_LTO)),
      });
      const kernel = { name: "one kernel edited", offlinkMs: edit.offlink };
      results.compare({ ...kernel, baseline: "stock default", baselineMs: cold.stock });
      results.compare({ ...kernel, baseline: "stock with a ThinLTO cache", baselineMs: edit.thin });

      const rested = await race(3, {
        offlink: () => sleep(PAUSE_MS).then(() => full.afterKernelEdit(() => full.timeOfflink())),
      });
      results.compare({
        name: "one kernel edited after a pause of 25 s",
        offlinkMs: rested.offlink,
        baseline: "stock with a ThinLTO cache",
        baselineMs: edit.thin,
      });

      const host = await race(EDITS, {
        offlink: () => full.afterHostEdit(() => full.timeOfflink()),
        plain: () => full.afterHostEdit(() => full.timeHostLink()),
      });
      const name = "host code edited";
      results.compare({ name, offlinkMs: host.offlink, baseline: "the host link alone", baselineMs: host.plain });

      const programs = await full.archiveAsLibrary(5);
      const further = await race(programs.length, {
        offlink: (round) => full.timeOfflink({}, `program${round}`, programs[round]),
      });
      results.compare({
        name: "a further program on the same static library",
        offlinkMs: further.offlink,
        baseline: "stock default",
        baselineMs: await full.timeStock("", programs[0]),
      });
    }),
  );
