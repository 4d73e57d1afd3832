/** Links so small that any overhead shows. */

import { rmSync } from "node:fs";
import { hostOpenMp } from "../test/support/languages.js";
import { BINDIR, Sandbox } from "../test/support/sandbox.js";
import { race, type Suite, time, timeWith } from "./measure.js";

const SOURCES = {
  "plain.cpp": "int main() {}",
  "main.cpp": "int twice(int); int main() { return twice(0); }",
  "twice.cpp": "int twice(int v) {\n#pragma omp target map(tofrom : v)\nv *= 2;\nreturn v; }",
};

export const suite: Suite = async (results) => {
  const sandbox = new Sandbox(22, SOURCES);
  const offlink = ["clang++", "-B", BINDIR];
  const beside = async (name: string, rounds: number, args: string, ours: () => Promise<number>): Promise<void> => {
    const times = await race(rounds, { ours, stock: () => time(sandbox, "clang++", args) });
    results.compare({ name, offlinkMs: times.ours, baseline: "stock wrapper", baselineMs: times.stock });
  };
  try {
    const { compile, link } = hostOpenMp();
    await sandbox.compile([], "plain.cpp");
    await sandbox.compile(compile, "main.cpp", "twice.cpp");
    const plain = "--offload-link -fuse-ld=lld plain.o -o plain";
    const twoFiles = `${link.join(" ")} -fuse-ld=lld main.o twice.o -o app`;

    await beside("no device code", 41, plain, () => time(sandbox, offlink, plain));
    await beside("two OpenMP files, warm", 21, twoFiles, () => time(sandbox, offlink, twoFiles));
    await beside("two OpenMP files, warm, `OFFLINK_DAEMON=0`", 11, twoFiles, () =>
      timeWith(sandbox, { env: { OFFLINK_DAEMON: "0" } }, offlink, twoFiles),
    );
    await beside("two OpenMP files, empty cache and no daemon", 5, twoFiles, async () => {
      await sandbox.offlink("stop");
      rmSync(sandbox.cache, { recursive: true });
      return time(sandbox, offlink, twoFiles);
    });
  } finally {
    await sandbox.dispose();
  }
};
