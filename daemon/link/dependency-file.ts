import { readFileSync } from "node:fs";
import { unique } from "../system/collections.js";
import { blaming } from "../system/errors.js";
import { inFolder, isFile, statIfAny, writeOutput } from "../system/files.js";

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
export function completeDependencyFile(
  user: { cwd: string; umask: number },
  path: string,
  output: string,
  deviceFiles: readonly string[],
  temporaries: readonly string[],
): void {
  if (!isFile(inFolder(user.cwd, path))) return;
  const text = blaming(path, () => readFileSync(inFolder(user.cwd, path), "utf8"));
  // Each linker has its own way with spaces in the main rule, but all repeat every file as a rule of its own.
  const listed = [...text.matchAll(/(?<=\n\n)(.+):$/gm)].map(([, name = ""]) =>
    statIfAny(inFolder(user.cwd, name)) ? name : unescapeFromMake(name),
  );
  const files = unique([...listed, ...deviceFiles])
    .filter((file) => !temporaries.includes(file) && statIfAny(inFolder(user.cwd, file)))
    .map(escapeForMake);
  const rules = [
    `${escapeForMake(output)}:${files.map((file) => ` \\\n  ${file}`).join("")}\n`,
    ...files.map((file) => `${file}:\n`),
  ];
  writeOutput(user, path, [Buffer.from(rules.join("\n"))]);
}
