// Installs the npm packages and builds whatever is out of date. Plain JavaScript, since it runs
// before there is a compiler.

import { createHash } from "node:crypto";
import * as fs from "node:fs";
import * as path from "node:path";
import { compile, placeLauncher, rememberNode, replace, run } from "./native.js";

function digestOf(...roots) {
  const hash = createHash("sha256");
  for (const root of roots) {
    const names = fs.statSync(root).isFile() ? [""] : fs.readdirSync(root, { recursive: true }).sort();
    for (const file of names.map((name) => path.join(root, name))) {
      if (fs.statSync(file).isFile()) hash.update(`${file}\0`).update(fs.readFileSync(file));
    }
  }
  return hash.digest("hex");
}

function whenChanged(record, inputs, step) {
  const digest = digestOf(...inputs);
  if (fs.existsSync(record) && fs.readFileSync(record, "utf8") === digest) return;
  // A step that fails half way must not pass for done when its inputs are put back.
  fs.rmSync(record, { force: true });
  step();
  fs.writeFileSync(record, digest);
}

whenChanged("node_modules/.offlink-installed", ["package-lock.json"], () => {
  console.error("Installing the npm packages");
  // Under `npm install -g`, npm hands its options down to this script.
  run("npm", "ci", "--global=false", "--prefix=.", "--ignore-scripts", "--include=dev", "--no-audit", "--no-fund");
});

whenChanged("build/built", ["binding.gyp", "native"], compile);

whenChanged(
  "dist/built",
  ["tsconfig.json", "client", "daemon", "bench", "scripts", "test/fuzz", "test/support"],
  () => {
    // What a deleted source left behind would change the build ID.
    fs.rmSync("dist", { recursive: true, force: true });
    run("tsc");
    run(process.execPath, "scripts/bundle.js");
  },
);

// The build ID names the daemon's socket and is part of every cache key. It rests on sources alone,
// so that machines with the same release agree on it.
const buildId = digestOf("binding.gyp", "native", "dist/client", "dist/daemon");
replace("build/stamp", (file) => fs.writeFileSync(file, `${buildId}\n`));
placeLauncher();
rememberNode();
