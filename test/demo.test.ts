import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { projectRoot } from "../scripts/toolchains.js";

test("the demo runs each edit, and reuses the image and then most partitions", async () => {
  const { stdout } = await promisify(execFile)(process.execPath, [join(projectRoot, "dist/scripts/demo.js")]);

  expect(stdout.match(/(?<=parabola.*Simpson )\S+/g)).toEqual(["1.00000000", "2.00000000"]);
  expect(stdout).toContain("| Areas under curves");
  expect(stdout).toMatch(/^host edit +\d+ ms +\d+ ms +reused the image$/m);
  const [, compiled, all] = /^kernel edit +\d+ ms +\d+ ms +compiled (\d+) of (\d+) partitions$/m.exec(stdout) ?? [];
  expect(Number(compiled)).toBeGreaterThan(0);
  expect(Number(compiled)).toBeLessThan(Number(all) / 2);
});
