/** The priority of the processes that work ahead of a link. */

import { writeFileSync } from "node:fs";
import { addon } from "./addon.js";
import { TICK_MS } from "./cores.js";
import { errorCode } from "./errors.js";
import { readTextIfAny } from "./files.js";

/** Without privilege, the whole machine may renice one session in 100 ms. */
const RENICE_RETRY_MS = 110;

class IdleChildren {
  private readonly pids = new Set<number>();
  private isHurried = false;

  add(pid: number): void {
    this.pids.add(pid);
    if (!this.isHurried) this.applyPriority(pid);
  }

  delete(pid: number): void {
    this.pids.delete(pid);
  }

  /** Gives them a normal share of the cores, as far as the system lets us, or takes it away again. */
  hurry(isHurried: boolean): void {
    if (isHurried === this.isHurried) return;
    this.isHurried = isHurried;
    for (const pid of this.pids) this.applyPriority(pid);
  }

  /** Of those that are alive. */
  cpuMs(): number {
    const ticksOf = (pid: number): number => {
      const fields = readTextIfAny(`/proc/${pid}/stat`)
        ?.replace(/^.*\) /s, "")
        .split(" ");
      return fields?.slice(11, 15).reduce((sum, field) => sum + Number(field), 0) ?? 0;
    };
    return TICK_MS * [...this.pids].reduce((sum, pid) => sum + ticksOf(pid), 0);
  }

  private applyPriority(pid: number): void {
    if (!this.pids.has(pid)) return;
    addon.setIdle(pid, !this.isHurried);
    // With autogroups the kernel shares the cores among sessions first, whatever their processes' priorities.
    try {
      writeFileSync(`/proc/${pid}/autogroup`, this.isHurried ? "0" : "19", { flag: "r+" });
    } catch (error) {
      if (errorCode(error) === "EAGAIN") setTimeout(() => this.applyPriority(pid), RENICE_RETRY_MS);
    }
  }
}

export const idleChildren = new IdleChildren();
