// Builds and places the native programs, for a checkout and for an installed package alike.

import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import * as path from "node:path";

process.chdir(path.join(import.meta.dirname, ".."));

// Standard output is left to npm, whose `pack` prints the tarball's name there.
export function run(program, ...args) {
  execFileSync(program, args, { stdio: ["ignore", 2, 2] });
}

// By rename, since a build may be running the old file.
export function replace(file, write) {
  fs.mkdirSync(path.dirname(file), { recursive: true });
  fs.rmSync(`${file}.new`, { force: true });
  write(`${file}.new`);
  fs.renameSync(`${file}.new`, file);
}

export function copy(source, file) {
  replace(file, (temporary) => fs.copyFileSync(source, temporary));
}

export function compile() {
  console.error("Building the addon, the launcher and the code generator");
  // Node's own headers spare node-gyp a download.
  const prefix = path.dirname(path.dirname(process.execPath));
  const headers = fs.existsSync(`${prefix}/include/node/node_api.h`) ? [`--nodedir=${prefix}`] : [];
  run("node-gyp", "configure", "build", "--silent", "--jobs=max", ...headers);
}

// Copies, since npm packs no links.
export function placeLauncher() {
  for (const file of ["bin/offlink", "libexec/clang-linker-wrapper"]) copy("build/Release/launcher", file);
}

// So that a build's PATH need hold no Node.
export function rememberNode() {
  replace("build/node", (file) => fs.writeFileSync(file, `${process.execPath}\n`));
}
