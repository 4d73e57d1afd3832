/** What a team's cache saves a second checkout, and what filling it costs the first. nginx runs on this machine. */

import { rmSync, statSync } from "node:fs";
import { Nginx } from "../test/support/nginx.js";
import { type Results, race, type Suite } from "./measure.js";
import { AMD_ARCHS, LARGE_HIP, Workload } from "./workload.js";

async function measure(first: Workload, second: Workload, nginx: Nginx, results: Results): Promise<void> {
  const reader = { OFFLINK_REMOTE_CACHE: `${nginx.http}/open` };
  const timeCold = async (workload: Workload, env: Record<string, string>): Promise<number> => {
    const ms = await workload.timeCold({ env });
    await workload.sandbox.offlink("stop");
    return ms;
  };
  let coldBytes: Buffer | undefined;
  const timeShared = async (): Promise<number> => {
    const ms = await timeCold(second, reader);
    if (!coldBytes?.equals(second.sandbox.read("app"))) throw new Error("the shared cache changed the program");
    return ms;
  };
  const timeAlone = async (): Promise<number> => {
    const ms = await timeCold(second, {});
    coldBytes = second.sandbox.read("app");
    return ms;
  };
  const times = await race(3, {
    cold: timeAlone,
    filling: () => {
      rmSync(nginx.path("store"), { recursive: true, force: true });
      return timeCold(first, { ...reader, OFFLINK_REMOTE_WRITE: "1" });
    },
    shared: timeShared,
  });
  const beside = (name: string, offlinkMs: number): void =>
    results.compare({ name, offlinkMs, baseline: "no shared cache", baselineMs: times.cold });
  beside("the first link, which fills the cache", times.filling);
  beside("another folder, with the same objects", times.shared);

  // Clang hashes a source's path as it was given, and CMake gives absolute ones.
  await second.compile(...second.objects.map((object) => second.sandbox.path(object.replace(/o$/, "cpp"))));
  await timeAlone();
  beside("another folder, with other unit IDs", (await race(3, { timeShared })).timeShared);

  const sizes = nginx.entries().map((path) => statSync(path).size);
  const megabytes = sizes.reduce((sum, size) => sum + size, 0) / 1e6;
  results.note("on the server", `${sizes.length} entries, ${megabytes.toFixed(0)} MB`);
}

export const suite: Suite = async (results) => {
  const nginx = new Nginx();
  try {
    await nginx.start();
    await Workload.use(LARGE_HIP, AMD_ARCHS, "-O2", (first) =>
      Workload.use(LARGE_HIP, AMD_ARCHS, "-O2", (second) => measure(first, second, nginx, results)),
    );
  } finally {
    await nginx.stop();
  }
};
