import { expect, test } from "vitest";
import { soak } from "./support/soak.js";

test("edits, concurrent links and faults give a cold link's bytes, and nothing piles up", async () => {
  const lines: string[] = [];
  await soak({ seed: 3, linkCount: 48, versionCount: 2, checkpointCount: 2, log: (line) => lines.push(line) });
  expect(lines.at(-1).split("\n")).toHaveLength(13);
});
