/** Generates OpenMP programs whose kernels share state in every way that partitions could break, and edits them. */

import type { Random } from "./random.js";

interface Kernel {
  readonly id: number;
  readonly statements: string[];
  /** How much arithmetic it has, which decides with whom it shares a partition. */
  bulk: number;
}

interface File {
  readonly kernels: Kernel[];
  /** The numbers that its variables and functions are made from. */
  readonly values: number[];
  hook: "none" | "weak" | "strong";
  blankLines: number;
}

const FILE_COUNT = 5;
const VALUE_COUNT = 8;

const HEADER = `
#pragma omp declare target
typedef unsigned (*Operation)(unsigned);
extern Operation slots[2];
extern unsigned built;
unsigned hook(unsigned);
${eachFile((n) => `extern unsigned global${n}; extern const unsigned table${n}[4]; unsigned helper${n}(unsigned), descend${n}(unsigned), alias${n}(unsigned); extern const unsigned *pointer${n};`)}
inline unsigned ticket() { static unsigned next = 5; return next++; }
template <int N> struct Tally { static unsigned sum; static unsigned add(unsigned v) { return sum += v % N; } };
template <int N> unsigned Tally<N>::sum = N;
template <int N> __attribute__((noinline)) unsigned scale(unsigned v) { return v * N + 1; }
inline const unsigned primes[3] = {2, 3, 5};
struct Shape { virtual unsigned area(unsigned v) const { return v + 1; } };
extern const Shape *shape;
extern const unsigned *seen;
extern const char *said, *motto();
#pragma omp end declare target
#define MIX v = (v ^ (v >> 7)) * 2654435761u + 1; v += v >> 11;
#define MIX4 MIX MIX MIX MIX
`;

function eachFile(line: (file: number) => string): string {
  return Array.from({ length: FILE_COUNT }, (_, file) => line(file)).join("\n");
}

function statement(random: Random): string {
  const [file, slot, number] = [random.below(FILE_COUNT), random.below(2), 1 + random.below(99)];
  const plain = [
    `v += global${file} += ${number};`,
    `v += counter += ${number};`,
    `v += bump();`,
    `v += helper${file}(v);`,
    `v += alias${file}(v);`,
    `v += descend${file}(v % 9);`,
    `v += table${file}[v % 4] + table${file}[${slot}];`,
    `v += *pointer${file} + (pointer${file} == table${file} + 1);`,
    `v += ticket();`,
    "\n#pragma omp parallel for reduction(+ : v)\nfor (unsigned i = 0; i < 9; i++) v += i;\n#pragma omp critical\nv++;",
    `v += Tally<${7 + slot}>::add(v);`,
    `v += scale<${3 + slot}>(v);`,
    `v += hook(v);`,
    `v += built + early.value + late.value;`,
    `v += seen == primes; seen = primes; v += primes[v % 3];`,
    `v += seen == hidden; seen = hidden; v += hidden[v % 2];`,
    "v += said == motto(); said = motto();",
    "v += (cursor - text) + (names[v % 2] == names[0]); cursor = text + v % 4;",
    `v += "file ${file} says ${number}"[v % 12];`,
    `for (unsigned i = 0; i < v % 5; i++) scratch[i] += v; v += scratch[v % 5];`,
  ];
  const indirect = [
    `slots[${slot}] = helper${file};`,
    `slots[${slot}] = local;`,
    `slots[${slot}] = scale<3>;`,
    `{ Operation passed = local;\n#pragma omp parallel firstprivate(passed) num_threads(1)\nslots[${slot}] = passed; }`,
    `v += slots[${slot}](v);`,
    `v += (slots[${slot}] == helper${file}) + 2 * (slots[${slot}] == local) + 4 * (slots[${slot}] == scale<3>);`,
    `v += operations[v % 2](v);`,
    "shape = &square;",
    "if (shape) v += shape->area(v);",
  ];
  return random.pick(random.chance(0.15) ? indirect : plain);
}

function kernelSource({ id, statements, bulk }: Kernel): string {
  const body = `${statements.join("\n    ")}\n    ${"MIX4 ".repeat(bulk)}`;
  // A parallel region goes through the runtime, which calls it back.
  const region = id % 4 === 0 ? `\n    #pragma omp parallel num_threads(1)\n    { ${body} }` : `{ ${body} }`;
  return `unsigned kernel${id}(unsigned v) {\n  #pragma omp target map(tofrom : v)\n  ${region}\n  return v;\n}\n`;
}

function fileSource({ kernels, values: [a, b, c, d, e, f, g, h], hook, blankLines }: File, n: number): string {
  const next = (n + 1) % FILE_COUNT;
  return `#include "shared.h"${"\n".repeat(blankLines)}
#pragma omp declare target
unsigned global${n} = ${a};
const unsigned table${n}[4] = {${b}, 1, 2, ${c}};
const unsigned *pointer${n} = table${n} + 1;
static unsigned counter = ${d}, scratch[5];
static const unsigned hidden[2] = {${e}, 4};
static const char *const text = "te\\0xt${n}", *const names[2] = {"na\\0me${n}", "other"}, *cursor = text + 1;
static unsigned bump() { static unsigned calls; return ++calls * ${f}; }
static unsigned local(unsigned v) { return v + counter++; }
static const Operation operations[2] = {local, helper${next}};
unsigned helper${n}(unsigned v) { return v * ${g} + global${next}; }
extern "C" unsigned aliased${n}(unsigned v) { return v ^ ${h}; }
unsigned alias${n}(unsigned) __attribute__((alias("aliased${n}")));
unsigned descend${n}(unsigned depth) { return depth ? 3 * descend${next}(depth - 1) + descend${n}(depth / 3) : ${n}; }
${hook === "none" ? "" : `${hook === "weak" ? "__attribute__((weak))" : ""} unsigned hook(unsigned v) { return v % ${50 + n}; }`}
namespace {
struct Built { unsigned value; Built(unsigned mark) : value(built = built * 31 + mark) {} };
struct Square : Shape { unsigned side = built; unsigned area(unsigned v) const override { return v * side + counter; } };
}
static Built late(${n}), early __attribute__((init_priority(${200 + ((3 * n) % FILE_COUNT)})))(${10 + n});
static Square square;
#pragma omp end declare target
${kernels.map(kernelSource).join("")}`;
}

export class TangledProgram {
  private readonly files: File[];
  private kernelCount = 0;

  constructor(private readonly random: Random) {
    this.files = Array.from({ length: FILE_COUNT }, (_, file) => ({
      kernels: Array.from({ length: 3 + random.below(3) }, () => this.newKernel()),
      values: Array.from({ length: VALUE_COUNT }, () => 1 + random.below(99)),
      hook: file === 1 || random.chance(0.5) ? "weak" : "none",
      blankLines: 0,
    }));
  }

  /** `unused.cpp` would change the result if it were linked. */
  sources(): Record<string, string> {
    const ids = this.files.flatMap(({ kernels }) => kernels.map(({ id }) => id)).sort((x, y) => x - y);
    return {
      "shared.h": HEADER,
      "main.cpp": `#include "shared.h"
extern "C" int printf(const char *, ...);
#pragma omp declare target
static unsigned same(unsigned v) { return v; }
Operation slots[2] = {same, same};
unsigned built;
const Shape *shape;
const unsigned *seen;
const char *said;
// No linker merges a literal that has a NUL inside.
const char *motto() { return "one\\0motto"; }
#pragma omp end declare target
unsigned ${ids.map((id) => `kernel${id}(unsigned)`).join(", ")};
int main() {
  for (unsigned round = 0; round < 3; round++) {
    ${ids.map((id) => `printf("${id}: %u\\n", kernel${id}(round));`).join("\n    ")}
    ${eachFile((n) => `#pragma omp target update from(global${n})\nprintf("%u\\n", global${n}++);\n#pragma omp target update to(global${n})`)}
  }
}
`,
      "unused.cpp": `#include "shared.h"\n#pragma omp declare target\nunsigned never_called() { return built++; }\n#pragma omp end declare target\n`,
      ...Object.fromEntries(this.files.map((file, n) => [`file${n}.cpp`, fileSource(file, n)])),
    };
  }

  edit(): void {
    const { random, files } = this;
    const file = random.pick(files);
    const kernel = random.pick(file.kernels);
    const hasOtherStrongHook = files.some((other) => other !== file && other.hook === "strong");
    random.pick<() => unknown>([
      () => kernel.statements.push(statement(random)),
      () => kernel.statements.splice(random.below(kernel.statements.length), 1, statement(random)),
      () => kernel.bulk++,
      () => file.kernels.unshift(this.newKernel()),
      () => file.kernels.length > 1 && file.kernels.splice(file.kernels.indexOf(kernel), 1),
      () => file.values.splice(random.below(VALUE_COUNT), 1, 100 + random.below(99)),
      () => file.blankLines++,
      () => Object.assign(file, { hook: file.hook === "strong" || hasOtherStrongHook ? "weak" : "strong" }),
    ])();
  }

  private newKernel(): Kernel {
    const statements = Array.from({ length: 2 + this.random.below(4) }, () => statement(this.random));
    return { id: this.kernelCount++, statements, bulk: 8 + this.random.below(20) };
  }
}
