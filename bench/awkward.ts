/** Links that partitions do not suit, or that have an unusual shape. */

import { hasCuda } from "../scripts/toolchains.js";
import { cuda } from "../test/support/languages.js";
import { BINDIR, Sandbox } from "../test/support/sandbox.js";
import { type Results, race, type Suite, time } from "./measure.js";
import type { Shape } from "./programs.js";
import { AMD_ARCHS, Workload } from "./workload.js";

const SMALL: Shape = { language: "hip", files: 4, kernelsPerFile: 8, seed: 5 };
const EIGHT_ARCHS = "gfx906,gfx908,gfx90a,gfx942,gfx1030,gfx1100,gfx1101,gfx1200";
const ROUNDS = 3;

function editAllHelpers({ sandbox }: Workload): string {
  sandbox.write({
    "helpers.cpp": sandbox.read("helpers.cpp").toString().replaceAll("return t", "t += 1.5;\n  return t"),
  });
  return "helpers.cpp";
}

function timeEdit(
  name: string,
  [shape, archs, flags]: [Shape, string, string],
  edit: (workload: Workload) => string,
  results: Results,
): Promise<void> {
  return Workload.use(shape, archs, flags, async (workload) => {
    await workload.timeOfflink();
    const times = await race(ROUNDS, {
      offlink: () => workload.compile(edit(workload)).then(() => workload.timeOfflink()),
      stock: () => workload.timeStock(),
    });
    results.compare({ name, offlinkMs: times.offlink, baseline: "stock default", baselineMs: times.stock });
  });
}

async function timeCubins(results: Results): Promise<void> {
  const source = (file: number, value: number): string =>
    Array.from({ length: 16 }, (_, n) => `__global__ void k${file}_${n}(int *p) { p[${n}] *= ${value}; }\n`).join("");
  const files = Object.fromEntries([0, 1, 2, 3].map((file) => [`k${file}.cpp`, source(file, 3)]));
  const sandbox = new Sandbox(22, files);
  try {
    const { compile, link } = cuda("sm_80,sm_90");
    const args = [...link, "-shared -fuse-ld=lld", await sandbox.compile(compile, ...Object.keys(files)), "-o app"];
    await sandbox.link(...args);
    const times = await race(2 * ROUNDS + 1, {
      offlink: async (round) => {
        sandbox.write({ "k0.cpp": source(0, 5 + round) });
        await sandbox.compile(compile, "k0.cpp");
        return time(sandbox, ["clang++", "-B", BINDIR], ...args);
      },
      stock: () => time(sandbox, "clang++", ...args),
    });
    const name = "CUDA from cubins, one file edited";
    results.compare({ name, offlinkMs: times.offlink, baseline: "stock default", baselineMs: times.stock });
  } finally {
    await sandbox.dispose();
  }
}

export const suite: Suite = async (results) => {
  const editKernel = (workload: Workload): string => workload.editKernel();
  const huge = { ...SMALL, files: 1, kernelsPerFile: 1, statements: 150 };
  await timeEdit("32 kernels at `-O0 -g`, one edited", [SMALL, AMD_ARCHS, "-O0 -g"], editKernel, results);
  await timeEdit("32 kernels for eight archs, one edited", [SMALL, EIGHT_ARCHS, "-O2"], editKernel, results);
  await timeEdit("32 kernels, every device function edited", [SMALL, AMD_ARCHS, "-O2"], editAllHelpers, results);
  await timeEdit("one huge kernel, edited", [huge, AMD_ARCHS, "-O2"], editKernel, results);
  if (hasCuda()) await timeCubins(results);
};
