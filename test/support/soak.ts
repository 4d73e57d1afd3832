/** Edits, concurrent links and faults in a seeded order, against one cache folder. Throws at the first wrong result. */

import assert from "node:assert/strict";
import * as fs from "node:fs";
import { createConnection } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import {
  childrenOf,
  codeGeneratorsOf,
  descriptorCountOf,
  memoryOf,
  serversOf,
  signalIfAlive,
  startDaemon,
  statusOf,
  until,
} from "./daemon.js";
import { type Random, seededRandom } from "./random.js";
import { OFFLINK, type Result, Sandbox } from "./sandbox.js";
import { Checkout, SoakProgram } from "./soak-programs.js";

export interface SoakOptions {
  readonly seed: number;
  readonly linkCount: number;
  /** Of each input. Every mix of them that comes up costs a cold link. */
  readonly versionCount: number;
  readonly checkpointCount: number;
  readonly log: (line: string) => void;
}

interface Usage {
  readonly memory: number;
  readonly descriptors: number;
  readonly children: number;
}

interface Running {
  readonly checkout: Checkout;
  readonly pid: number;
}

const CACHE_SIZE = 256 << 10;
const JOBS = 2;
/** The daemon is killed in this first part alone. One daemon must last through the rest, so that a leak would show. */
const MORTAL_SHARE = 0.3;
/** Long enough for an idle daemon to give its garbage back. */
const SETTLE_MS = 3_000;
const MEMORY_SLACK = 30e6;
const MAX_MEMORY = 150e6;
/** For each job: a code generator for links, one for work ahead, and a waiting linker. */
const MAX_CHILDREN = 3 * JOBS;
/** A code generator holds two, and a waiting linker or a thread four. */
const DESCRIPTOR_SLACK = 8 * JOBS + 8 * 4;

class Soak {
  private readonly random: Random;
  private readonly faultCounts = new Map<string, number>();
  private checkedCount = 0;

  constructor(
    private readonly home: Sandbox,
    private readonly checkouts: readonly Checkout[],
    private readonly options: SoakOptions,
  ) {
    this.random = seededRandom(options.seed);
  }

  async run(): Promise<void> {
    const { linkCount, checkpointCount, log } = this.options;
    const mortalCount = MORTAL_SHARE * linkCount;
    for (let round = 0; this.checkedCount < mortalCount; round++) await this.round(round % 3 < 2);

    const { pid } = await startDaemon(this.home);
    let first: Usage | undefined;
    for (let checkpoint = 1; checkpoint <= checkpointCount; checkpoint++) {
      while (this.checkedCount < mortalCount + ((linkCount - mortalCount) * checkpoint) / checkpointCount)
        await this.round(false);
      const usage = await this.measure(pid);
      first ??= usage;
      assert(usage.memory < Math.min(MAX_MEMORY, first.memory + MEMORY_SLACK), "the daemon's memory grows");
      assert(usage.descriptors <= first.descriptors + DESCRIPTOR_SLACK, "the daemon's descriptors pile up");
      assert(usage.children <= MAX_CHILDREN, "the daemon's children pile up");
    }
    assert.doesNotMatch(
      fs.readFileSync(String((await statusOf(this.home)).log), "utf8"),
      /internal error|failed:|Error/,
    );
    log(
      [...this.faultCounts]
        .map(([name, count]) => `${name}: ${count}`)
        .sort()
        .join("\n"),
    );
  }

  private async measure(pid: number): Promise<Usage> {
    await until("the daemon is idle", async () => (await statusOf(this.home)).watch?.state === "idle");
    const { bytes, links, images } = JSON.parse(await this.home.run([OFFLINK], "cache stats --json"));
    assert(bytes <= CACHE_SIZE, `the cache holds ${bytes} bytes`);
    assert.equal(links.handedOff, 0);
    await sleep(SETTLE_MS);
    assert.deepEqual(serversOf(this.home), [pid]);
    const usage = { memory: memoryOf(pid), descriptors: descriptorCountOf(pid), children: childrenOf(pid).length };
    this.options.log(
      `${this.checkedCount} links: ${Math.round(usage.memory / 1e6)} MB, ${usage.descriptors} descriptors, ` +
        `${usage.children} children, a cache of ${bytes >> 10} of ${CACHE_SIZE >> 10} KiB, ${images.misses} images made since it was cleared`,
    );
    return usage;
  }

  /** Each happens while the links run. Every random choice is drawn first, so that timing does not move the seed's sequence. */
  private faults(killsDaemon: boolean, victim: Running): Record<string, () => unknown> {
    const { home, random } = this;
    const [share, junk] = [random.below(100) / 100, Buffer.from(Array.from({ length: 40 }, () => random.below(256)))];
    const edit = victim.checkout.planEdit(random, "rename");
    const harmEntries = (harm: (path: string) => void) => (): void => {
      try {
        for (const path of home.cacheFiles()) harm(path);
      } catch {
        // The daemon has evicted one first.
      }
    };
    const daemon = async (): Promise<number[]> => [await home.daemonPid()].filter((pid) => pid !== null);
    const kill = (pids: number[]): void => {
      for (const pid of pids) signalIfAlive(pid, "SIGKILL");
    };
    if (killsDaemon) {
      return {
        "daemon killed": async () => kill(await daemon()),
        "daemon terminated": async () => (await daemon()).map((pid) => signalIfAlive(pid, "SIGTERM")),
        "daemon stopped": () => home.offlink("stop"),
      };
    }
    return {
      none: () => {},
      "code generators killed": async () => kill((await daemon()).flatMap(codeGeneratorsOf)),
      "Ctrl-C": () => signalIfAlive(-victim.pid, "SIGINT"),
      "input rewritten": edit,
      "entries damaged": harmEntries((path) => fs.writeFileSync(path, junk, { flag: "r+" })),
      "entries cut": harmEntries((path) => fs.truncateSync(path, Math.floor(share * fs.statSync(path).size))),
      "entries evicted": harmEntries(fs.unlinkSync),
      "cache cleared": () => home.offlink("cache clear"),
      "cache unwritable": () => this.blockCache(),
      "malformed request": async () => {
        const { socket } = await statusOf(home);
        if (socket)
          createConnection(socket)
            .on("error", () => {})
            .resume()
            .end(junk);
      },
    };
  }

  /** One of the least used, so that a short run meets them all. */
  private drawFault(faults: Record<string, () => unknown>): [string, () => unknown] {
    const countOf = (name: string): number => this.faultCounts.get(name) ?? 0;
    const least = Math.min(...Object.keys(faults).map(countOf));
    const drawn = this.random.pick(Object.entries(faults).filter(([name]) => countOf(name) === least));
    this.faultCounts.set(drawn[0], least + 1);
    return drawn;
  }

  /** With a file in the way, which stops root too. */
  private async blockCache(): Promise<void> {
    const entries = `${this.home.cache}/v1`;
    try {
      fs.rmSync(entries, { recursive: true, force: true });
      fs.writeFileSync(entries, "");
    } catch {
      // The daemon has made the folder anew.
      return;
    }
    await sleep(300);
    fs.rmSync(entries);
  }

  private async round(killsDaemon: boolean): Promise<void> {
    const { random } = this;
    const chosen = this.checkouts.filter(() => random.chance(0.7));
    for (const checkout of chosen) {
      if (random.chance(0.8)) checkout.planEdit(random, random.pick(["rename", "same size and time"] as const))();
    }
    // Sometimes long enough for the daemon to start working ahead.
    await sleep(random.pick([0, 0, 0, 130, 250]));

    const links = chosen.map((checkout) => {
      const env = {
        OFFLINK_LTO: random.chance(0.1) ? "whole" : "partition",
        OFFLINK_DAEMON: random.chance(0.05) ? "0" : "1",
      };
      return { checkout, env, before: checkout.versions, ...checkout.startLink(env) };
    });
    if (links.length === 0) return;
    const victim = random.pick(links);
    const [name, fault] = this.drawFault(this.faults(killsDaemon, { ...victim, pid: Number(victim.child.pid) }));
    const delay = random.below(400);

    let results: Result[] | undefined;
    const faulting = sleep(delay).then(fault);
    Promise.all(links.map(({ result }) => result)).then((all) => {
      results = all;
    });
    const context = `after ${this.checkedCount} links of seed ${this.options.seed}, with the fault "${name}" at ${delay} ms`;
    const ended = await until(`the links end, ${context}`, () => results);
    await faulting;

    for (const [index, link] of links.entries()) {
      const { checkout, env, before } = link;
      if (name === "Ctrl-C" && link === victim && ended[index]?.status !== 0) continue;
      assert.deepEqual([ended[index]?.status, ended[index]?.stderr], [0, ""], `${ended[index]?.stderr} ${context}`);
      // An input that changed during the link may count as either version.
      const isRight =
        (await checkout.equalsColdLink(checkout.versions, env.OFFLINK_LTO)) ||
        (await checkout.equalsColdLink(before, env.OFFLINK_LTO));
      assert(isRight, `the output differs from a cold link's ${context}`);
      this.checkedCount++;
    }
    await until(`the temporaries are gone, ${context}`, () => this.home.leftovers().length === 0);
  }
}

export async function soak(options: SoakOptions): Promise<void> {
  const home = new Sandbox();
  const shared = {
    ...{ OFFLINK_CACHE_DIR: home.cache, XDG_RUNTIME_DIR: home.env.XDG_RUNTIME_DIR, TMPDIR: home.temporaries },
    ...{
      OFFLINK_CACHE_SIZE: `${CACHE_SIZE}`,
      OFFLINK_JOBS: `${JOBS}`,
      OFFLINK_WATCH: "eager",
      OFFLINK_IDLE_SECONDS: "900",
    },
  };
  Object.assign(home.env, shared);
  const programs = [new SoakProgram("openmp", 22), new SoakProgram("openmp", 19), new SoakProgram("hip", 22)];
  try {
    await Promise.all(programs.map((program) => program.compile(options.versionCount)));
    // Two checkouts of one program want the same work at the same time.
    const checkouts = [...programs, ...programs.slice(-1)].map(
      (program, index) => new Checkout(program, `checkout ${index}`, shared),
    );
    await new Soak(home, checkouts, options).run();
  } finally {
    await Promise.all([home, ...programs.map(({ sandbox }) => sandbox)].map((sandbox) => sandbox.dispose()));
  }
}
