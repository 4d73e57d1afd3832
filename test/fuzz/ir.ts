/** The fuzz target for the reader of LLVM's textual IR, which only ever gets what LLVM has printed. */

import { spawnSync } from "node:child_process";
import { readModule } from "../../daemon/partition/ir/module.js";
import { NeedsWholeProgram } from "../../daemon/system/errors.js";

/** Starting LLVM costs as much as this many runs. */
const RUNS_PER_CHECK = 256;

export function fuzz(data: Buffer): void {
  try {
    readModule(data);
  } catch {
    // Text that LLVM would not print may be refused in any way, so here only a hang is a finding.
  }
  if (data.length % RUNS_PER_CHECK !== 0) return;
  const printed = spawnSync("opt", ["-S", "-o", "-"], { input: data, env: { PATH: process.env.PATH } });
  if (printed.error && printed.status === null) throw printed.error;
  try {
    if (printed.status === 0) readModule(printed.stdout);
  } catch (error) {
    if (!(error instanceof NeedsWholeProgram)) throw error;
  }
}
