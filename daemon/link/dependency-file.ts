import { readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { valuesOf } from "../inputs/linker-line.js";
import { blaming } from "../system/errors.js";
import { inFolder, isFile, statIfAny, writeOutput } from "../system/files.js";
import type { DevicePlan } from "./device-plan.js";
import type { LinkRequest } from "./request.js";

/** What the driver compiles for a link in the same command, and removes after it. */
const DRIVER_TEMPORARY = /-[0-9a-f]{6}\.o$/;

function escapeForMake(path: string): string {
  return path.replace(/[ #]/g, "\\$&").replaceAll("$", "$$$$");
}

function unescapeFromMake(text: string): string {
  return text.replace(/\\([ #])|\$(\$)/g, "$1$2");
}

/**
 * Rewrites the host linker's dependency file to add what the device links read and to drop what is
 * temporary: a prerequisite that does not exist makes a build tool relink for ever.
 */
export function completeDependencyFile(request: LinkRequest, plan: DevicePlan, wrappers: readonly string[]): void {
  const { command, caller, images } = request;
  const path = valuesOf(plan.host, "dependency-file").at(-1);
  if (path === undefined || !isFile(inFolder(caller.cwd, path))) return;
  const exists = (file: string): boolean => statIfAny(inFolder(caller.cwd, file)) !== undefined;

  const text = blaming(path, () => readFileSync(inFolder(caller.cwd, path), "utf8"));
  // Each linker has its own way with spaces in the main rule, but all repeat every file as a rule of its own.
  const ofHost = [...text.matchAll(/(?<=\n\n)(.+):$/gm)]
    .map(([, name = ""]) => [name, unescapeFromMake(name)].find(exists))
    .filter((name) => name !== undefined);
  const ofDevices = [
    ...images.flatMap(({ files }) => files),
    ...plan.carriers.flatMap(({ fingerprints }) => fingerprints.map((fingerprint) => fingerprint.path)),
    ...plan.overrides.map(({ file }) => file),
  ];

  const temporaryFolder = resolve(caller.cwd, caller.env.TMPDIR || "/tmp");
  const files = new Map<string, string>();
  for (const file of [...ofHost, ...ofDevices]) {
    const absolute = resolve(caller.cwd, file);
    const isTemporary =
      wrappers.includes(file) || (DRIVER_TEMPORARY.test(file) && dirname(absolute) === temporaryFolder);
    if (!isTemporary && !files.has(absolute)) files.set(absolute, escapeForMake(file));
  }
  const names = [...files.values()];
  const mainRule = `${escapeForMake(command.output)}:${names.map((name) => ` \\\n  ${name}`).join("")}\n`;
  writeOutput(caller, path, [Buffer.from([mainRule, ...names.map((name) => `${name}:\n`)].join("\n"))]);
}
