/** Generates programs shaped like a simulation code: many files of stencil kernels, over a library of device functions. */

import { type Random, seededRandom } from "../test/support/random.js";

export interface Shape {
  readonly language: "hip" | "openmp";
  readonly files: number;
  readonly kernelsPerFile: number;
  readonly seed: number;
  /** In each kernel. The default is three to seven. */
  readonly statements?: number;
}

export interface GeneratedProgram {
  readonly sources: Record<string, string>;
  /** The files that hold kernels. */
  readonly kernelFiles: readonly string[];
}

const HELPER_COUNT = 24;
/** The lines that an edit goes after. */
export const HOST_EDIT_MARK = "// host edits";
export const kernelEditMark = (kernel: number): string => `// edits to kernel ${kernel}\n`;

function constant(random: Random): string {
  return (0.1 + random.below(9000) / 1000).toFixed(3);
}

function expression(random: Random, terms: readonly string[], depth: number): string {
  if (depth === 0) return random.chance(0.2) ? constant(random) : random.pick(terms);
  const [left, right] = [expression(random, terms, depth - 1), expression(random, terms, depth - 1)];
  return random.pick([
    `(${left} + ${right})`,
    `(${left} - ${right})`,
    `(${left} * ${right})`,
    `(${left} * ${constant(random)} + ${right})`,
    `(${left} / (1.0 + ${right} * ${right}))`,
  ]);
}

function helperDefinition(random: Random, index: number): string {
  const inner = index >= 8 ? `helper${random.below(8)}(y, x)` : "y";
  return `double helper${index}(double x, double y) {
  double t = ${expression(random, ["x", "y", inner], 2)};
  if (t > ${constant(random)}) t = ${expression(random, ["x", "t"], 1)};
  return t;
}`;
}

function kernelBody(random: Random, kernel: number, statements?: number): string {
  const terms = ["a[i]", "b[i]", "a[i + 1]", "a[i - 1]", "b[i + n]", "b[i - n]", "coefficients[i & 15]"];
  const lines = [`double v = ${expression(random, terms, 2)};`, kernelEditMark(kernel).trimEnd()];
  for (let count = statements ?? 3 + random.below(5); count > 0; count--) {
    const value = (): string => expression(random, [...terms, "v"], 2);
    lines.push(
      random.pick([
        `v += helper${random.below(HELPER_COUNT)}(v, ${value()});`,
        `v = helper${random.below(HELPER_COUNT)}(${value()}, v) - ${value()};`,
        `if (v > ${constant(random)}) { v -= ${value()}; out[i + n] = v; } else v += ${value()};`,
        `for (int k = 0; k < n; k++) v += a[i + k * n] * ${expression(random, ["b[k]", "v"], 2)};`,
      ]),
    );
  }
  return [...lines, "out[i] = v;"].map((line) => `    ${line}\n`).join("");
}

function hipKernel(name: string, body: string, random: Random): string {
  const staging = random.chance(0.2)
    ? "  __shared__ double tile[256];\n  tile[THREAD_INDEX] = a[i];\n  __builtin_amdgcn_s_barrier();\n  out[i + 2 * n] = tile[255 - THREAD_INDEX];\n"
    : "";
  return `__global__ void ${name}_kernel(const double *a, const double *b, double *out, int n) {
  int i = __builtin_amdgcn_workgroup_id_x() * 256 + THREAD_INDEX;
${staging}  if (i < n * n) {
${body}  }
}
void ${name}(const double *a, const double *b, double *out, int n) { ${name}_kernel<<<n, 256>>>(a, b, out, n); }
`;
}

function openMpKernel(name: string, body: string, random: Random): string {
  const isReduction = random.chance(0.05);
  return `void ${name}(const double *a, const double *b, double *out, int n) {
  double sum = 0;
  #pragma omp target teams distribute parallel for is_device_ptr(a, b, out)${isReduction ? " reduction(+ : sum)" : ""}
  for (int i = n; i < n * n; i++) {
${body}${isReduction ? "    sum += v;\n" : ""}  }
  total += sum;
}
`;
}

export function generateProgram({ language, files, kernelsPerFile, seed, statements }: Shape): GeneratedProgram {
  const random = seededRandom(seed);
  const isHip = language === "hip";
  const onDevice = (items: readonly string[]): string =>
    isHip
      ? items.map((item) => `__device__ ${item}\n`).join("")
      : `#pragma omp declare target\n${items.join("\n")}\n#pragma omp end declare target\n`;
  const helpers = Array.from({ length: HELPER_COUNT }, (_, index) => index);
  const coefficients = Array.from({ length: 16 }, () => constant(random));
  const sources: Record<string, string> = {
    "helpers.h": `extern double total;\n${onDevice(["extern double coefficients[16];", ...helpers.map((index) => `double helper${index}(double, double);`)])}`,
    "helpers.cpp": `double total;\n${onDevice([`double coefficients[16] = {${coefficients}};`, ...helpers.map((index) => helperDefinition(random, index))])}`,
    "main.cpp": `#include "helpers.h"\nint main(int count, char **) {\n  ${HOST_EDIT_MARK}\n  return count - 1;\n}\n`,
  };
  const kernelFiles = Array.from({ length: files }, (_, file) => {
    const kernels = Array.from({ length: kernelsPerFile }, (_, kernel) =>
      (isHip ? hipKernel : openMpKernel)(`step${file}_${kernel}`, kernelBody(random, kernel, statements), random),
    );
    sources[`physics${file}.cpp`] = `#include "helpers.h"\n\n${kernels.join("\n")}`;
    return `physics${file}.cpp`;
  });
  return { sources, kernelFiles };
}

/** A program with one kernel of its own, which calls into every file of a generated one. */
export function generateClient({ language, files, seed }: Shape, index: number): string {
  const random = seededRandom(1000 * seed + index);
  const steps = Array.from({ length: files }, (_, file) => `step${file}_0`);
  return `#include "helpers.h"
${steps.map((name) => `void ${name}(const double *, const double *, double *, int);\n`).join("")}
${(language === "hip" ? hipKernel : openMpKernel)("own", kernelBody(random, 0), random)}
int main() {
${["own", ...steps].map((name) => `  ${name}(0, 0, 0, 0);\n`).join("")}}
`;
}
