/** Keeps the programs of `npm run gpu-check` linking. Only a GPU can run them. */

import { expect, test } from "vitest";
import { gpuChecks } from "./support/gpu-programs.js";
import { lacksCuda, Project } from "./support/project.js";

test.skipIf(lacksCuda).each(gpuChecks("sm_90", 1, 0).slice(0, 2))("$name links", async ({ major, build }) => {
  const project = new Project(major);
  await build(project).next();
  const [target] = (await project.explain("offlink/app")).targets;
  expect(target).toMatchObject({ arch: "sm_90", mode: "partitioned" });
  expect(target.partitionCount).toBeGreaterThan(10);
  expect((await project.offlink("check offlink/app --gpu sm_90")).status).toBe(0);
});
