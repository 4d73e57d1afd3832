// npm runs this before it packs, also in its temporary clone of a git URL.

import * as fs from "node:fs";
import "./build.js";
import { run } from "./native.js";

// For `npm install -g git+URL`, npm 11 replaces the package's folder, dependencies and all, with a link
// to that clone. It then unpacks through the link and deletes the clone, so the folder must be put back.
const destination = `${process.env.npm_config_global_prefix}/lib/node_modules/offlink`;
const isLink = fs.lstatSync(destination, { throwIfNoEntry: false })?.isSymbolicLink();
if (isLink && process.env.npm_config_global === "true" && process.cwd().includes("/_cacache/tmp/")) {
  fs.unlinkSync(destination);
  for (const file of ["package.json", "package-lock.json"]) fs.cpSync(file, `${destination}/${file}`);
  run("npm", "ci", "--global=false", `--prefix=${destination}`, "--omit=dev", "--ignore-scripts", "--no-audit");
}
