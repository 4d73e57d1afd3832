// npm runs this in an installed package. It compiles only where the packed programs do not run.

import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { compile, copy, placeLauncher, rememberNode } from "./native.js";

// In a checkout, npm goes on to `prepare`, which builds everything.
if (!existsSync("scripts/build.js")) {
  if (spawnSync("sh", ["scripts/runs-here.sh"]).status !== 0) {
    compile();
    placeLauncher();
  }
  rememberNode();
  copy("bin/offlink", "scripts/offlink");
}
