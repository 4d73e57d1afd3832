import { readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { realPathIfAny } from "./files.js";

/** This file runs from dist/daemon/bundle, or in a test from dist/daemon/system. */
const root = fileURLToPath(new URL("../../..", import.meta.url));

export const installation = {
  addon: join(root, "build/Release/addon.node"),
  codeGenerator: join(root, "build/Release/codegen"),
  bindir: join(root, "libexec"),
  buildId: readFileSync(join(root, "build/stamp"), "utf8").trim(),
  version: (): string => JSON.parse(readFileSync(join(root, "package.json"), "utf8")).version,
} as const;

/** The package holds the launcher under several names, each one folder down. */
export function isOurLauncher(program: string): boolean {
  return join(realPathIfAny(program) ?? "", "../../") === root;
}
