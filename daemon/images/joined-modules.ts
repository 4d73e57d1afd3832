import { addon, type Range } from "../system/addon.js";
import { identify } from "./identify.js";
import { restOf } from "./range.js";

/** `ld -r` joins an object bundle's sections end to end, with nothing to mark where each module begins. */
export function splitJoinedModules(section: Range): Range[] {
  if (identify(section) !== "bitcode") return section.size > 0 ? [section] : [];
  const modules: Range[] = [];
  for (let rest = section; identify(rest) === "bitcode"; ) {
    const { size } = addon.readBitcode(rest, "");
    modules.push({ ...rest, size });
    rest = restOf(rest, size);
  }
  return modules;
}
