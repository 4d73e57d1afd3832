/** Rebuilds eight device files and links, with the daemon working ahead and without. */

import { statusOf, until } from "../test/support/daemon.js";
import { median, type Suite } from "./measure.js";
import { kernelEditMark } from "./programs.js";
import { CORES, Workload } from "./workload.js";

const SHAPE = { language: "hip", files: 8, kernelsPerFile: 16, seed: 8 } as const;
const ROUNDS = 3;

interface Times {
  readonly linkMs: number;
  readonly buildMs: number;
}

let editCount = 0;

function editFiles({ sandbox, kernelFiles }: Workload, kernelsPerFile: number): void {
  editCount++;
  for (const file of kernelFiles) {
    let text = sandbox
      .read(file)
      .toString()
      .replace(/^.*\/\/ edited\n/gm, "");
    for (let kernel = 0; kernel < kernelsPerFile; kernel++)
      text = text.replace(kernelEditMark(kernel), `$&    v = v * b[i + 2] + ${editCount}.5; // edited\n`);
    sandbox.write({ [file]: text });
  }
}

async function rebuild(workload: Workload, watch: "0" | "1", editedKernels: number, jobs: number): Promise<Times> {
  const { sandbox, kernelFiles } = workload;
  sandbox.env.OFFLINK_WATCH = watch;
  await workload.timeOfflink();
  await until("the watch is as asked", async () => (await statusOf(sandbox)).watch?.links.length === Number(watch));
  editFiles(workload, editedKernels);

  const start = performance.now();
  if (jobs > 1) await workload.compile(...kernelFiles);
  else for (const file of kernelFiles) await workload.compile(file);
  const compileMs = performance.now() - start;
  const linkMs = await workload.timeOfflink();
  return { linkMs, buildMs: compileMs + linkMs };
}

export const suite: Suite = (results) =>
  Workload.use(SHAPE, "gfx90a,gfx942", "-O2", async (workload) => {
    const cases = [
      { name: "every kernel edited, one compiler at a time", editedKernels: SHAPE.kernelsPerFile, jobs: 1 },
      { name: "every kernel edited, a compiler on every core", editedKernels: SHAPE.kernelsPerFile, jobs: CORES },
      {
        name: "a quarter of the kernels edited, one compiler at a time",
        editedKernels: SHAPE.kernelsPerFile / 4,
        jobs: 1,
      },
      { name: "one kernel of each file edited, one compiler at a time", editedKernels: 1, jobs: 1 },
    ];
    for (const { name, editedKernels, jobs } of cases) {
      // So that the first round undoes no edits of the last case.
      editFiles(workload, editedKernels);
      await workload.compile(...workload.kernelFiles);
      const [ahead, plain]: [Times[], Times[]] = [[], []];
      for (let round = 0; round < ROUNDS; round++) {
        ahead.push(await rebuild(workload, "1", editedKernels, jobs));
        plain.push(await rebuild(workload, "0", editedKernels, jobs));
      }
      for (const [part, key] of [
        ["the link", "linkMs"],
        ["the whole build", "buildMs"],
      ] as const) {
        const [offlinkMs, baselineMs] = [ahead, plain].map((rounds) => median(rounds.map((times) => times[key]))) as [
          number,
          number,
        ];
        results.compare({ name: `${name}: ${part}`, offlinkMs, baseline: "`OFFLINK_WATCH=0`", baselineMs });
      }
    }
  });
