import { readdirSync, rmSync } from "node:fs";
import { basename, dirname } from "node:path";
import { statIfAny } from "../system/files.js";

const FORGOTTEN_AFTER_MS = 30 * 24 * 60 * 60_000;

/**
 * Clears the runtime folder of a killed predecessor's temporaries, and of the logs and links of
 * daemons that nobody has started for a month, as after an upgrade or a batch job.
 */
export function removeLeftovers(address: string): void {
  const folder = dirname(address);
  try {
    for (const name of readdirSync(folder)) {
      const [, owner, ending] = /^([0-9a-f]{16})\.(log|links|.+\.tmp)$/.exec(name) ?? [];
      if (!owner) continue;
      const isOld = Date.now() - Number(statIfAny(`${folder}/${name}`)?.mtimeMs) > FORGOTTEN_AFTER_MS;
      const isLeftOver =
        owner === basename(address) ? ending?.endsWith(".tmp") : isOld && !statIfAny(`${folder}/${owner}.sock`);
      if (isLeftOver) rmSync(`${folder}/${name}`, { recursive: true, force: true });
    }
  } catch {
    // The next daemon tries again.
  }
}
