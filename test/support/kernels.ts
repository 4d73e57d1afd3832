/** Small offload programs for tests of what goes into a link. */

import { join } from "node:path";
import { type Major, projectRoot } from "../../scripts/toolchains.js";
import { hipImages, kernelsOf } from "./images.js";
import { hip } from "./languages.js";
import { Project, type Words } from "./project.js";

/** A kernel `NAME`, and a host function `host_NAME` that calls those of the other names. */
export function kernelSource(name: string, ...callees: string[]): string {
  return `extern "C" {
    ${callees.map((callee) => `void host_${callee}();`).join(" ")}
    __global__ void ${name}(int *p) { *p += 1; }
    void host_${name}() { ${callees.map((callee) => `host_${callee}();`).join(" ")} }
  }`;
}

/** `scale.c` triples on the device, and `app.c` prints 15 with it. */
export const SCALE_SOURCES = {
  "app.c": `int scale(int), printf(const char *, ...); int main(void) { printf("%d\\n", scale(5)); }`,
  "scale.c": `
    #pragma omp declare target
    int factor = 3;
    #pragma omp end declare target
    int scale(int v) {
      #pragma omp target map(tofrom : v)
      v *= factor;
      return v;
    }`,
};

export const GFX90A = hip("gfx90a");

/** The kernels of each image in a linked HIP file, by arch. */
export async function kernelsByArch(project: Project, file: string): Promise<Record<string, string[]>> {
  const images = [...(await hipImages(project, file))];
  return Object.fromEntries(
    await Promise.all(images.map(async ([arch, image]) => [arch, await kernelsOf(project, image)])),
  );
}

/** Links a shared library for gfx90a through offlink, and returns its kernels. */
export async function linkedKernels(project: Project, ...args: Words): Promise<string[]> {
  await project.link(...GFX90A.link, "-shared", ...args, "-o out.so");
  return (await kernelsByArch(project, "out.so")).gfx90a ?? [];
}

/** With `runtime.o`, which prints each call to the CUDA and HIP runtimes, and an empty `main.o`. */
export async function withRuntime(major: Major, files: Record<string, string>): Promise<Project> {
  const project = new Project(major, { "main.c": "int main() {}", ...files });
  await project.run("clang -fPIC -c main.c", [join(projectRoot, "test/support/runtime.c")]);
  return project;
}

export async function recordedCalls(project: Project, ...command: Words): Promise<string[]> {
  return (await project.run(...command)).trim().split("\n");
}
