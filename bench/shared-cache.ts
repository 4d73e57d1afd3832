/** What a team's cache saves a second checkout, and what filling it costs the first. nginx runs on this machine. */

import { rmSync, statSync } from "node:fs";
import { Nginx } from "../test/support/nginx.js";
import { type Results, race, type Suite } from "./measure.js";
import { AMD_ARCHS, LARGE_HIP, Workload } from "./workload.js";

async function measure(first: Workload, second: Workload, nginx: Nginx, results: Results): Promise<void> {
  const reader = { OFFLINK_REMOTE_CACHE: `${nginx.http}/open` };
  let coldBytes: Buffer | undefined;
  const times = await race(3, {
    cold: async () => {
      const ms = await second.timeCold();
      coldBytes = second.sandbox.read("app");
      await second.sandbox.offlink("stop");
      return ms;
    },
    filling: async () => {
      rmSync(nginx.path("store"), { recursive: true, force: true });
      const ms = await first.timeCold({ env: { ...reader, OFFLINK_REMOTE_WRITE: "1" } });
      await first.sandbox.offlink("stop");
      return ms;
    },
    partitions: async () => {
      const ms = await second.timeCold({ env: reader });
      if (!coldBytes?.equals(second.sandbox.read("app"))) throw new Error("the shared cache changed the program");
      await second.sandbox.offlink("stop");
      return ms;
    },
    images: () => first.timeCold({ env: reader }),
  });
  const beside = (name: string, offlinkMs: number): void =>
    results.compare({ name, offlinkMs, baseline: "no shared cache", baselineMs: times.cold });
  beside("a checkout in another folder, to the bytes of its own cold link", times.partitions);
  beside("the same objects", times.images);
  beside("the first link, which fills the cache", times.filling);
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
