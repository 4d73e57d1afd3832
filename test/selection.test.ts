import * as fs from "node:fs";
import { tmpdir } from "node:os";
import fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import { parseGpu } from "../dist/daemon/targets/gpu.js";
import { findAmdGpus } from "../dist/daemon/targets/local-gpus.js";
import { choose, matchArch } from "../dist/daemon/targets/selection.js";

const SETTINGS = { seed: 4, numRuns: 2000 };

/** `ptx:` before an arch makes it PTX. */
function image(name, offloadKind = name.includes("sm_") ? "cuda" : "hip") {
  const arch = name.replace("ptx:", "");
  if (arch === "amdgcnspirv") return { name, offloadKind, arch, triple: "spirv64-amd-amdhsa", format: "spirv" };
  if (arch.startsWith("gfx")) return { name, offloadKind, arch, triple: "amdgcn-amd-amdhsa", format: "elf" };
  const format = arch === name ? { format: "cubin" } : { format: "ptx", ptxVersion: 84 };
  return { name, offloadKind, arch, triple: "nvptx64-nvidia-cuda", ...format };
}

const choice = (names, gpu, kind) =>
  choose(
    names.map((name) => image(name, kind)),
    parseGpu(gpu),
    false,
  );

test.each([
  ["gfx90a", "gfx90a gfx90a:xnack+ gfx90a:sramecc-", "gfx908 gfx90c gfx942 sm_90"],
  ["gfx90a:xnack-", "gfx90a gfx90a:sramecc-", "gfx90a:xnack+"],
  ["gfx90a:sramecc-:xnack+", "gfx90a:sramecc-:xnack+", "gfx90a:xnack+ gfx90a:sramecc-"],
  ["gfx1030", "gfx1030", "gfx1031"],
  ["gfx9-generic", "gfx900 gfx906:sramecc- gfx90c", "gfx908 gfx90a gfx942"],
  ["gfx9-4-generic:xnack+", "gfx942:xnack+ gfx950:xnack+", "gfx942 gfx90a:xnack+"],
  ["gfx10-3-generic", "gfx1030 gfx1036", "gfx1010 gfx1100"],
  ["gfx11-generic", "gfx1100 gfx1153", "gfx1200"],
  ["gfx12-generic", "gfx1200 gfx1201", "gfx1250"],
  ["amdgcnspirv", "gfx906 gfx1201", "sm_90"],
  ["sm_80", "sm_80 sm_86 sm_89", "sm_75 sm_87 sm_90 gfx90a"],
  ["sm_87", "sm_87", "sm_89"],
  ["sm_90a", "sm_90", "sm_100"],
  ["sm_100a", "sm_100", "sm_103"],
  ["sm_100f", "sm_100 sm_103", "sm_110 sm_120"],
  ["ptx:sm_75", "sm_75 sm_87 sm_121", "sm_70"],
  ["ptx:sm_90a", "sm_90", "sm_100"],
  ["ptx:sm_103f", "sm_103", "sm_100 sm_120"],
])("%s runs on %s, and not on %s", (name, fitting, others) => {
  const gpus = `${fitting} ${others}`.split(" ");
  expect(gpus.filter((gpu) => choice([name], gpu)).join(" ")).toBe(fitting);
});

describe("among many images", () => {
  const FEATURES = ["", ":xnack+", ":xnack-", ":sramecc+", ":sramecc-", ":sramecc+:xnack-", ":sramecc-:xnack+"];
  const withFeatures = (...processors) => processors.flatMap((name) => FEATURES.map((features) => name + features));
  const SM = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_90a", "sm_100", "sm_100f", "sm_100a", "sm_103"];
  const cases = fc
    .constantFrom(
      [[...withFeatures("gfx942", "gfx90a", "gfx9-4-generic"), "amdgcnspirv"], withFeatures("gfx942", "gfx950")],
      [
        [...SM, ...SM.map((arch) => `ptx:${arch}`)],
        [...SM, "sm_87", "sm_120"],
      ],
    )
    .chain(([names, gpus]) => fc.tuple(fc.shuffledSubarray(names), fc.constantFrom(...gpus)));
  const property = (check) =>
    fc.assert(
      fc.property(cases, ([names, gpu]) => void check(names, gpu)),
      SETTINGS,
    );

  test("the order never changes the best", () =>
    property((names, gpu) => expect(choice(names, gpu)?.best).toEqual(choice(names.toSorted(), gpu)?.best)));

  test("a GPU is covered exactly if one image alone covers it", () =>
    property((names, gpu) => expect(Boolean(choice(names, gpu))).toBe(names.some((name) => choice([name], gpu)))));

  test("the best beats each other image by itself", () =>
    property((names, gpu) => {
      const best = choice(names, gpu)?.best.name;
      for (const name of best ? names : []) expect(choice([name, best], gpu).best.name).toBe(best);
    }));

  test("code is compiled at load time only if no finished code fits", () =>
    property((names, gpu) => {
      const fitting = names.filter((name) => choice([name], gpu));
      expect(choice(names, gpu)?.isJit ?? true).toBe(fitting.every((name) => /ptx|spirv/.test(name)));
    }));

  test("an exact match beats every compatible one, wherever it stands", () =>
    property((names, gpu) => {
      const { arch } = parseGpu(gpu);
      for (const order of [
        [arch, ...names],
        [...names, arch],
      ])
        expect(choice(order, gpu).best.name.replace(/(?<=^sm_\d+)[af]/, "")).toBe(arch);
    }));
});

test("a runtime that takes the first fit is told apart from the best", () => {
  expect(choice(["sm_80", "sm_89"], "sm_89", "cuda").taken).toBeUndefined();
  expect(choice(["sm_89", "sm_80"], "sm_89", "openmp").taken).toBeUndefined();
  expect(choice(["sm_80", "sm_89"], "sm_89", "openmp").taken).toMatchObject({ image: { name: "sm_80" }, runs: true });
  expect(choice(["sm_100a", "sm_103"], "sm_103", "openmp").taken).toMatchObject({ runs: false });
  expect(choice(["gfx9-generic", "gfx906"], "gfx906").taken).toBeUndefined();
  expect(choice(["gfx906", "gfx906:xnack-"], "gfx906").taken).toMatchObject({ image: { name: "gfx906" } });
});

test("--arch without features takes those with features only where none is exact", () => {
  const matches = (...names) =>
    matchArch(
      names.map((name) => image(name)),
      "gfx90a",
    ).map(({ name }) => name);
  expect(matches("gfx90a:xnack+", "gfx90a:xnack-", "gfx908")).toEqual(["gfx90a:xnack+", "gfx90a:xnack-"]);
  expect(matches("gfx90a:xnack+", "gfx90a")).toEqual(["gfx90a"]);
});

test("a GPU may be named as any tool spells it", () => {
  for (const name of ["SM_90", "sm90", "9.0", "compute_90", "sm_90a", " sm-90\r"])
    expect(parseGpu(name).arch).toBe("sm_90");
  for (const name of ["GFX90A", "amdgcn-amd-amdhsa--gfx90a:xnack-:sramecc+"])
    expect(parseGpu(name).arch).toBe("gfx90a:sramecc+:xnack-");
  for (const name of ["", "MI250", "gfx9-generic", "gfx1030:xnack+"])
    expect(() => parseGpu(name)).toThrow("is not a GPU");
});

test("AMD GPUs are read from the driver's topology", () => {
  const nodes = fs.mkdtempSync(`${tmpdir()}/offlink-nodes-`);
  onTestFinished(() => fs.rmSync(nodes, { recursive: true }));
  for (const [node, version, capability] of [
    [0, 0, 0],
    [10, 100300, 0],
    [2, 90010, 0x04000000],
  ]) {
    fs.mkdirSync(`${nodes}/${node}`);
    fs.writeFileSync(`${nodes}/${node}/properties`, `gfx_target_version ${version}\ncapability ${capability}\n`);
  }
  const archs = (env) => findAmdGpus(env, nodes).map(({ arch }) => arch);
  expect(archs({})).toEqual(["gfx90a:sramecc+:xnack-", "gfx1030"]);
  expect(archs({ HSA_XNACK: "1" })).toEqual(["gfx90a:sramecc+:xnack+", "gfx1030"]);
  expect(archs({ HSA_OVERRIDE_GFX_VERSION: "11.0.0" })).toEqual(["gfx1100", "gfx1100"]);
});
