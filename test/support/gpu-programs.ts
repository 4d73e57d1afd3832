/** Programs for a real NVIDIA GPU. Each is linked twice from the same objects: into offlink/ and into stock/. */

import { mkdirSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { type Major, projectRoot } from "../../scripts/toolchains.js";
import { seededRandom } from "./random.js";
import type { Sandbox, Words } from "./sandbox.js";
import { TangledProgram } from "./tangled-program.js";

export interface GpuCheck {
  readonly name: string;
  readonly major: Major;
  /** Pauses whenever there is a pair of programs to run. */
  build(sandbox: Sandbox): AsyncGenerator<void>;
}

const LTO = "-foffload-lto";
const COMMON = "-std=c++17 -fPIC -Wno-unknown-cuda-version";
/** Without it LLVM 22 has ptxas optimise, which it refuses to do with full debug information. */
const cudaLinkFlags = (flags: string): string => (flags.includes("-O0 -g") ? "-Xoffload-linker -g" : "");

function sourcesOf(folder: string): Record<string, Buffer> {
  const path = join(projectRoot, "test/gpu", folder);
  return Object.fromEntries(readdirSync(path).map((name) => [name, readFileSync(join(path, name))]));
}

/** `argumentsFor` gets the folder of each link. The objects make partitions unless `minPartitions` is 0. */
async function linkPair(
  sandbox: Sandbox,
  minPartitions: number,
  argumentsFor: (folder: string) => Words,
): Promise<void> {
  for (const folder of ["offlink", "stock"]) mkdirSync(sandbox.path(folder), { recursive: true });
  await sandbox.linkStock(...argumentsFor("stock"));
  for (const { arch, partitionCount, wholeProgramReason } of (await sandbox.link(...argumentsFor("offlink"))).targets)
    if (partitionCount < minPartitions)
      throw new Error(`${arch} has ${partitionCount} partitions: ${wholeProgramReason}`);
}

/** `cubins` are the files that are compiled to machine code, and the rest hold bitcode. */
function cudaCheck(flags: string, cubins = /^$/): GpuCheck {
  async function* build(sandbox: Sandbox): AsyncGenerator<void> {
    const sources = sourcesOf("cuda");
    // Clang includes this header of cuRAND's, which is a package of its own, and needs nothing from it.
    sandbox.write({ ...sources, "curand_mtgp32_kernel.h": "" });
    const files = Object.keys(sources).filter((name) => name.endsWith(".cu"));
    const common = `${COMMON} -fgpu-rdc --offload-new-driver ${flags}`;
    const compile = (name: string) => sandbox.compile([common, "-I.", cubins.test(name) ? "" : LTO], name);
    const link = (stem: string, minPartitions: number, inputs: (folder: string) => string) =>
      linkPair(sandbox, cubins.test(stem) ? 0 : minPartitions, (folder) => [
        `${common} ${cubins.test("main") ? "" : LTO} ${cudaLinkFlags(flags)} --offload-link ${inputs(folder)}`,
        "-L/usr/local/cuda/lib64 -lcudart -Wl,-rpath,$ORIGIN:/usr/local/cuda/lib64",
      ]);
    const objects = "main.o state.o memory.o calls.o other.o runtime.o libarchived.a";
    const linkProgram = () => link("main", 10, (folder) => `${objects} -L${folder} -lplugin -o ${folder}/app`);

    // The program that runs is a relink, which would be wrong with anything that is left of this one.
    sandbox.edit("state.cu", "total = 10", "total = 11");
    sandbox.edit("calls.cu", "3 * v", "4 * v");
    await Promise.all(files.map(compile));
    await sandbox.run("llvm-ar rc libarchived.a archived.o");
    await link("plugin", 2, (folder) => `-shared plugin.o -o ${folder}/libplugin.so`);
    await linkProgram();
    sandbox.write(sources);
    await Promise.all(["state.cu", "calls.cu"].map(compile));
    await linkProgram();
    yield;
  }
  return { name: `CUDA ${flags}${cubins.source === "^$" ? "" : `, cubins for ${cubins}`}`, major: 22, build };
}

function openMpCheck(flags: string): GpuCheck {
  async function* build(sandbox: Sandbox): AsyncGenerator<void> {
    sandbox.write(sourcesOf("openmp"));
    const common = `${COMMON} -fopenmp ${flags}`;
    const objects = await sandbox.compile([common], "main.cpp", "state.cpp", "parallelism.cpp");
    await linkPair(sandbox, flags.includes(LTO) ? 3 : 0, (folder) => [common, objects, `-o ${folder}/app`]);
    yield;
  }
  return { name: `OpenMP ${flags}`, major: 19, build };
}

export function generatedCheck(flags: string, seed: number): GpuCheck {
  async function* build(sandbox: Sandbox): AsyncGenerator<void> {
    const program = new TangledProgram(seededRandom(seed));
    const common = `${COMMON} -fopenmp ${LTO} ${flags}`;
    let written: Record<string, string> = {};
    for (let round = 0; round < 3; round++) {
      const changed = Object.entries(program.sources()).filter(([name, text]) => written[name] !== text);
      written = program.sources();
      // LLVM 19 has no critical sections for NVIDIA GPUs.
      sandbox.write(
        Object.fromEntries(changed.map(([name, text]) => [name, text.replaceAll("omp critical", "omp atomic")])),
      );
      await sandbox.compile([common], ...changed.map(([name]) => name).filter((name) => name.endsWith(".cpp")));
      await sandbox.run("llvm-ar rc librest.a file3.o unused.o file4.o");
      await linkPair(sandbox, 2, (folder) => [common, `main.o file0.o file1.o file2.o librest.a -o ${folder}/app`]);
      yield;
      program.edit();
      program.edit();
    }
  }
  return { name: `generated OpenMP ${flags}, seed ${seed}`, major: 19, build };
}

export function gpuChecks(arch: string, firstSeed: number, seedCount: number): GpuCheck[] {
  const own = `--offload-arch=${arch}`;
  const optimised = ["-O2", "-O3", "-O1", "-O2 -g"].map((level) => `${own} ${level}`);
  const several = `--offload-arch=sm_75,${arch},sm_89 -O2`;
  const seeds = Array.from({ length: seedCount }, (_, n) => firstSeed + n);
  return [
    ...[...optimised, several].flatMap((flags) => [cudaCheck(flags), openMpCheck(`${flags} ${LTO}`)]),
    // LLVM 19's wrapper cannot link OpenMP for NVIDIA GPUs at -O0.
    ...["-O0", "-O0 -g"].map((level) => cudaCheck(`${own} ${level}`)),
    ...[/./, /other|archived/, /calls|memory/, /state|runtime/].map((cubins) => cudaCheck(`${own} -O2`, cubins)),
    ...["", "-fopenmp-target-jit"].map((mode) => openMpCheck(`${own} -O2 ${mode}`)),
    ...seeds.map((seed) => generatedCheck(optimised[seed % optimised.length] as string, seed)),
  ];
}
