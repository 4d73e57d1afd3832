import { writeFileSync } from "node:fs";
import type { Sandbox } from "./sandbox.js";

/** A template's global symbols must all hold this. */
export const TEMPLATE_NAME = "unit000000";

export function cloneName(index: number): string {
  return `unit${`${index + 1}`.padStart(6, "0")}`;
}

/** Copies of an object, each with symbols of its own. Compiling thousands of files would take many minutes. */
export function cloneObject(sandbox: Sandbox, template: string, count: number): string[] {
  const bytes = sandbox.read(template).toString("latin1");
  return Array.from({ length: count }, (_, index) => {
    const name = cloneName(index);
    const clone = bytes.replaceAll(TEMPLATE_NAME, name).replace(/(?<=__hip_cuid_)[\da-f]{10}/g, name);
    writeFileSync(sandbox.path(`${name}.o`), clone, "latin1");
    return `${name}.o`;
  });
}
