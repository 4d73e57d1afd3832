/** The images of a link, and what goes into each, depend on the inputs and never on their order. */

import fc from "fast-check";
import { expect, test } from "vitest";
import { Cache } from "../dist/daemon/cache/cache.js";
import { chooseTargets, groupByTarget } from "../dist/daemon/link/groups.js";

const AMD = "amdgcn-amd-amdhsa";
const FEATURES = ["", ":sramecc+", ":sramecc-"].flatMap((ecc) =>
  ["", ":xnack+", ":xnack-"].map((xnack) => ecc + xnack),
);
const TARGETS = [
  ...["", "gfx1100", ...FEATURES.map((features) => `gfx90a${features}`)].map((arch) => ({ triple: AMD, arch })),
  ...["", "sm_80", "sm_90", "sm_90a"].map((arch) => ({ triple: "nvptx64-nvidia-cuda", arch })),
  { triple: "x86_64-pc-linux-gnu", arch: "" },
];

const anyObjects = fc
  .array(
    fc.record({
      targets: fc.uniqueArray(fc.constantFrom(...TARGETS), { minLength: 1, maxLength: 3 }),
      kind: fc.constantFrom("openmp", "hip"),
      use: fc.constantFrom("named", "named", "taken"),
    }),
    { minLength: 1, maxLength: 7 },
  )
  .map((specs) =>
    specs.map(({ targets, kind, use }, n) => ({
      label: `${n}.o`,
      use,
      object: { images: targets.map((target, index) => ({ ...target, kind, digest: `${n}.${index}` })) },
    })),
  );
const anyRequests = fc.subarray(["gfx90a", "gfx90a:xnack+", "gfx1100", "sm_80"]);

async function groupsOf(objects, requests) {
  const groups = await groupByTarget(chooseTargets(objects, requests), objects, new Cache(""));
  return groups.map((group) => ({
    ...group,
    inputs: group.inputs.toSorted((a, b) => a.digest.localeCompare(b.digest)),
  }));
}

function fits(code, target): boolean {
  const settings = target.arch.split(":");
  return (
    code.triple === target.triple && (code.arch === "" || code.arch.split(":").every((part) => settings.includes(part)))
  );
}

test("any order of the inputs gives the same groups, in the same order", async () => {
  const anyTwoOrders = anyObjects.chain((objects) =>
    fc.tuple(fc.constant(objects), fc.shuffledSubarray(objects, { minLength: objects.length })),
  );
  const holds = fc.asyncProperty(anyTwoOrders, anyRequests, async ([objects, shuffled], requests) => {
    expect(await groupsOf(shuffled, requests.toReversed())).toEqual(await groupsOf(objects, requests));
  });
  await fc.assert(holds, { seed: 1, numRuns: 1000 });
});

test("general code serves specific targets, never the reverse, and no object's code is left out", async () => {
  const holds = fc.asyncProperty(anyObjects, anyRequests, async (objects, requests) => {
    const groups = await groupsOf(objects, requests);
    const images = objects.flatMap(({ object }) => object.images);
    for (const { target, inputs } of groups) {
      const fitting = images.filter((image) => fits(image, target));
      expect(inputs.map(({ digest }) => digest)).toEqual(fitting.map(({ digest }) => digest));
    }
    for (const image of objects.flatMap(({ object, use }) => (use === "named" ? object.images : []))) {
      expect(groups.some(({ target }) => fits(image, target))).toBe(true);
    }
  });
  await fc.assert(holds, { seed: 2, numRuns: 1000 });
});
