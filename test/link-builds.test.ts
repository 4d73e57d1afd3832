/** offlink inside real build systems, turned on by the lines that docs/drop-in.md gives. */

import { cpSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { projectRoot, provideTool } from "../scripts/toolchains.js";
import { SCALE_SOURCES } from "./support/kernels.js";
import { hostOpenMp } from "./support/languages.js";
import { BINDIR, Project } from "./support/project.js";

const OPENMP = hostOpenMp().link.join(" ").trim();

function withCMake(major, files = {}): Project {
  const project = new Project(major, files, "my heat model");
  project.env.PATH += `:${dirname(provideTool("cmake"))}:${dirname(provideTool("ninja"))}`;
  project.env.CXX = "clang++";
  return project;
}

test.each([
  ["Ninja", 22],
  ["Unix Makefiles", 19],
])("the CMake example builds, passes its test and is then up to date, with %s on LLVM %i", async (generator, major) => {
  const project = withCMake(major);
  cpSync(join(projectRoot, "examples/cmake"), project.folder, { recursive: true });
  await project.runWith({ env: { LDFLAGS: `'-B${BINDIR}'` } }, ["cmake", "-G", generator, "-B", "build tree"]);
  const build = () => project.run(["cmake", "--build", "build tree", "-j", "4"]);
  const outputs = ["build tree/heat", "build tree/libstatistics.so"];
  const times = () => outputs.map((output) => statSync(project.path(output)).mtimeMs);

  await build();
  expect(await project.run(["cmake", "--build", "build tree", "--target", "test"])).toContain("100% tests passed");
  expect(await project.run(["build tree/heat"])).toBe("peak 46.875, total 100\n");
  for (const output of outputs) expect((await project.explain(output)).outcome).toBe("linked");
  const before = times();
  expect(await build()).not.toMatch(/Linking|Building/);
  expect(times()).toEqual(before);

  project.edit("main.cpp", "peak", "top");
  await build();
  expect((await project.explain(outputs[0])).targets).toMatchObject([{ isReused: true }]);
  project.edit("material.cpp", "0.125", "0.25");
  await build();
  expect(await project.run(["build tree/heat"])).toBe("top 37.5, total 100\n");
});

test("CMake detects the same libraries and folders as with the stock wrapper, cold and warm", async () => {
  const project = withCMake(22, {
    "CMakeLists.txt": `cmake_minimum_required(VERSION 3.20)
      project(probe LANGUAGES CXX)
      foreach(kind LIBRARIES DIRECTORIES)
        list(REMOVE_DUPLICATES CMAKE_CXX_IMPLICIT_LINK_\${kind})
        list(SORT CMAKE_CXX_IMPLICIT_LINK_\${kind})
        message("\${CMAKE_CXX_IMPLICIT_LINK_\${kind}}")
      endforeach()`,
  });
  project.env.LIBRARY_PATH += `:${project.folder}`;
  const detect = async (folder: string, LDFLAGS: string) =>
    (await project.runWith({ env: { CXXFLAGS: OPENMP, LDFLAGS } }, "cmake -G Ninja -B", folder)).stderr;
  const expected = await detect("stock", "");
  expect(expected).toContain("omptarget");
  expect(expected).toContain("my heat model");
  for (const folder of ["cold", "warm"]) expect(await detect(folder, `'-B${BINDIR}'`), folder).toBe(expected);
  expect(JSON.parse((await project.offlink("explain --json")).stdout).outcome).toBe("linked");
});

test("LDFLAGS turns it on for Make, and a line in a configuration file for clang", async () => {
  const project = new Project(22, {
    ...SCALE_SOURCES,
    Makefile: `CC = clang ${OPENMP} -fPIC\napp: app.o scale.o\n`,
    "offlink.cfg": `"-B${BINDIR}"\n`,
  });
  await project.runWith({ env: { LDFLAGS: `'-B${BINDIR}'` } }, "make -j2");
  const configured = await project.runWith({}, "clang --config=./offlink.cfg", OPENMP, "app.c scale.c -o configured");
  expect(configured.stderr).toBe("");
  for (const program of ["app", "configured"]) {
    expect((await project.explain(program)).outcome).toBe("linked");
    expect(await project.run(`./${program}`)).toBe("15\n");
  }
});
