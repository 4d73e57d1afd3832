import * as fs from "node:fs";
import { describe, expect, test } from "vitest";
import { compileProgram, LANGUAGE, linkLine, NO_DAEMON, serversOf, setFactor } from "./support/daemon.js";
import { hip, hostOpenMp } from "./support/languages.js";
import { BINDIR, OFFLINK, Project, type Words } from "./support/project.js";

test("cache stats counts hits, misses, time and reasons across processes, and cache clear starts afresh", async () => {
  const project = await compileProgram(new Project());
  const stats = async () => JSON.parse(await project.run([OFFLINK], "cache stats --json"));
  const cold = await project.link(...linkLine());
  const { partitionCount } = cold.targets[0];
  expect(await stats()).toMatchObject({
    images: { hits: 0, misses: 1 },
    partitions: { hits: 0, misses: partitionCount },
    savedMs: 0,
  });

  await project.linkWith(NO_DAEMON, ...linkLine());
  const compileMs = cold.targets[0].recompiled.reduce((sum, { durationMs }) => sum + durationMs, 0);
  expect((await stats()).savedMs).toBe(Math.round(compileMs));

  await setFactor(project, "f", 5);
  const redone = (await project.link(...linkLine())).targets[0].recompiled.length;
  await project.linkWith({ env: { OFFLINK_LTO: "whole" } }, ...linkLine());
  await project.tryLink({}, ...linkLine("app", "-Wl,--print-wrapped-module"));
  await project.tryLink({}, ...linkLine("app", "-Wl,--bad-option"));
  await project.offlink("stop");
  expect(await stats()).toMatchObject({
    entries: project.cacheFiles().length,
    maxBytes: 5 * 2 ** 30,
    links: { linked: 4, failed: 1, handedOff: 1 },
    partitions: { hits: partitionCount - redone, misses: partitionCount + redone },
    wholeProgram: { "OFFLINK_LTO=whole is set": 1 },
    handOffs: { "offlink does not implement --print-wrapped-module": 1 },
  });
  expect(await project.run([OFFLINK], "cache stats")).toMatch(
    /images +2 reused, 3 made \(40% reused\).* 1 {2}OFFLINK_LTO=whole is set/s,
  );

  await project.link(...linkLine());
  expect(await project.run([OFFLINK], "cache clear")).toMatch(/^Removed [\d.]+ KiB/);
  expect(await stats()).toMatchObject({ entries: 0, bytes: 0, links: { linked: 0 }, handOffs: {} });
  expect((await project.link(...linkLine())).targets[0].recompiled).toHaveLength(partitionCount);
});

describe("doctor", () => {
  test("says which mode each toolchain gets, why, and what to install", async () => {
    const project = new Project();
    const older = new Project(19);
    const stubs = { "old/clang-14": "echo 14.0.6", "static/clang": "echo 21.1.0", "broken/clang": "exit 1" };
    for (const [name, line] of Object.entries(stubs)) {
      project.write({ [name]: `#!/bin/sh\n${line}\n` });
      fs.chmodSync(project.path(name), 0o755);
    }
    const env = {
      PATH: `${project.llvm}/bin:${older.llvm}/bin:old:static:broken`,
      OFFLINK_CACHE_DIR: project.path("old/clang-14/cache"),
    };
    const { toolchains, cacheProblem } = JSON.parse(
      (await project.runWith({ env }, [OFFLINK], "doctor --json")).stdout,
    );
    expect(toolchains.slice(0, 5)).toMatchObject([
      { major: 22, mode: "partitioned", reason: expect.stringContaining("libLLVM") },
      { major: 19, mode: "partitioned" },
      { major: 14, mode: "stock-wrapper", reason: expect.stringContaining("offlink knows LLVM 19") },
      { major: 21, mode: "whole-program", reason: expect.stringContaining("no shared libLLVM") },
      { major: null, mode: "broken" },
    ]);
    expect(cacheProblem).toContain("cannot be written (not a directory)");
    const { stdout } = await project.try({ env: { PATH: "static" } }, [OFFLINK], "doctor");
    expect(stdout).toContain("no ld.lld, which is needed for AMD GPUs: install lld-21");
    expect(serversOf(project)).toEqual([]);
  });

  test("says whether a command reaches offlink, and the flags that it names make it so", async () => {
    const project = await compileProgram(new Project(22, { "k.cpp": "__global__ void k(int *p) { *p = 1; }" }));
    const ours = ["-B", BINDIR];
    const ask = async (...line: Words) => {
      const { status, stdout } = await project.offlink("doctor --json -- clang++", ...line);
      return { status, ...JSON.parse(stdout) };
    };
    expect(await ask(ours, ...linkLine())).toEqual({ status: 0, reaches: true, missingFlags: [], notes: [] });
    expect(await ask(...linkLine())).toMatchObject({
      status: 1,
      reaches: false,
      missingFlags: ['-B "$(offlink bindir)"'],
    });
    expect(await ask(ours, "main.o f.o g.o")).toMatchObject({ missingFlags: ["--offload-new-driver"] });
    expect(await ask(...LANGUAGE.compile, "-c f.c")).toEqual({ status: 0, reaches: null, missingFlags: [], notes: [] });
    expect((await ask(...hostOpenMp().compile, "-c f.c")).notes).toEqual([
      expect.stringContaining("add -foffload-lto"),
    ]);
    expect(project.exists("app")).toBe(false);

    const [language, noSdk] = hip("gfx90a").compile;
    const plainHip = [ours, language, noSdk, "--offload-arch=gfx90a -c k.cpp"];
    const { missingFlags } = await ask(...plainHip);
    expect(missingFlags).toEqual(["--offload-new-driver"]);
    await project.run("clang++", ...plainHip, missingFlags);
    expect(JSON.parse(await project.run([OFFLINK], "explain --json")).targets).toMatchObject([{ arch: "gfx90a" }]);

    expect((await project.offlink("doctor -- clang++ missing.o")).stderr).toContain(
      "no such file or directory: 'missing.o'",
    );
    expect(await project.offlink("doctor -- touch made")).toMatchObject({
      status: 2,
      stderr: "offlink: error: touch: expected a clang command\n",
    });
  });
});

test("every command's help has examples", async () => {
  const project = new Project();
  await project.offlink("start");
  const listed = async (...parent: string[]) => {
    const [, list] = (await project.run([OFFLINK, ...parent, "--help"])).split("Commands:");
    return [...list.split("Examples:")[0].matchAll(/^ {2}(\w+)/gm)]
      .map(([, name]) => [...parent, name])
      .filter((path) => path.at(-1) !== "help");
  };
  const commands = [...(await listed()), ...(await listed("cache"))];
  expect(commands.length).toBeGreaterThanOrEqual(15);
  for (const command of commands)
    expect(await project.run([OFFLINK, ...command, "--help"]), command.join(" ")).toMatch(
      new RegExp(`Examples:\n.*offlink ${command.join(" ")}`, "s"),
    );
});
