// Installs the npm packages and builds whatever is out of date. Plain JavaScript, since it runs
// before there is a compiler.

import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import * as path from "node:path";

process.chdir(path.join(import.meta.dirname, ".."));

function run(program, ...args) {
  execFileSync(program, args, { stdio: ["ignore", "inherit", "inherit"] });
}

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
  step();
  fs.writeFileSync(record, digest);
}

// By rename, since a build may be running the old file.
function replace(file, write) {
  fs.mkdirSync(path.dirname(file), { recursive: true });
  fs.rmSync(`${file}.new`, { force: true });
  write(`${file}.new`);
  fs.renameSync(`${file}.new`, file);
}

whenChanged("node_modules/.offlink-installed", ["package-lock.json"], () => {
  console.log("Installing the npm packages");
  run("npm", "ci", "--ignore-scripts", "--include=dev", "--no-audit", "--no-fund");
});

whenChanged("build/built", ["binding.gyp", "native"], () => {
  console.log("Building the addon, the launcher and the code generator");
  // Node's own headers spare node-gyp a download.
  const prefix = path.dirname(path.dirname(process.execPath));
  const headers = fs.existsSync(`${prefix}/include/node/node_api.h`) ? [`--nodedir=${prefix}`] : [];
  run("node-gyp", "configure", "build", "--silent", "--jobs=max", ...headers);
});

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
replace("build/stamp", (file) => fs.writeFileSync(file, `${buildId}\n${process.execPath}\n`));
replace("bin/offlink", (file) => fs.copyFileSync("build/Release/launcher", file));
replace("libexec/clang-linker-wrapper", (file) => fs.symlinkSync("../bin/offlink", file));
