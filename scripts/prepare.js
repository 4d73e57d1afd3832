// npm runs this before it packs, also in its temporary clone of a git URL.

import * as fs from "node:fs";
import "./build.js";

// For `npm install -g git+URL`, npm 11 leaves a link to that clone where the package belongs, unpacks
// the package through the link, and deletes the clone.
const destination = `${process.env.npm_config_global_prefix}/lib/node_modules/offlink`;
const isLink = fs.lstatSync(destination, { throwIfNoEntry: false })?.isSymbolicLink();
if (isLink && process.env.npm_config_global === "true" && process.cwd().includes("/_cacache/tmp/")) {
  fs.unlinkSync(destination);
  fs.mkdirSync(destination);
}
