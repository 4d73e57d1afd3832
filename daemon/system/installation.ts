import { readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

/** This file runs from dist/daemon/bundle, or in a test from dist/daemon/system. */
const root = fileURLToPath(new URL("../../..", import.meta.url));

export const installation = {
  addon: join(root, "build/Release/addon.node"),
  codeGenerator: join(root, "build/Release/codegen"),
  launcher: join(root, "bin/offlink"),
  bindir: join(root, "libexec"),
  buildId: readFileSync(join(root, "build/stamp"), "utf8").split("\n")[0] ?? "",
  version: (): string => JSON.parse(readFileSync(join(root, "package.json"), "utf8")).version,
} as const;
