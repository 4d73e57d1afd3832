/**
 * Usage: npm run fuzz -- [SECONDS] [TARGET]... Fuzzes each target for that long under AddressSanitizer and UBSan.
 * The corpus in build/fuzz carries over between runs, and an input that fails is left beside it.
 */

import { execFileSync, spawnSync } from "node:child_process";
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { digestOf } from "../daemon/system/bytes.js";
import { SEEDS } from "../test/fuzz/seeds.js";
import { Sandbox } from "../test/support/sandbox.js";
import { projectRoot, provideLlvm, provideSanitisers } from "./toolchains.js";

/** Each is a file in test/fuzz. */
type Target = keyof typeof SEEDS;

const DEFAULT_SECONDS = 600;
const HANG_SECONDS = 60;
const home = join(projectRoot, "build/fuzz");
const llvm = provideLlvm(22);
const clang = join(llvm, "bin/clang++");
const resources = `-resource-dir=${provideSanitisers()}`;

const FLAGS = [
  "-std=c++20",
  "-O1",
  "-g",
  "-D_GLIBCXX_ASSERTIONS",
  "-Inative",
  resources,
  `-idirafter${llvm}/lib/clang/22/include`,
  "-fsanitize=address,undefined",
  "-fno-sanitize-recover=all",
];

function sourcesIn(...folders: string[]): string[] {
  return folders.flatMap((folder) =>
    fs.readdirSync(folder).flatMap((name) => (name.endsWith(".cc") ? `${folder}/${name}` : [])),
  );
}

/** Compiles only if the native code has changed. */
function build(output: string, flags: readonly string[]): string {
  const inputs = [fs.readFileSync("build/built"), fs.readFileSync("test/fuzz/native.cc")];
  const [path, digest] = [join(home, output), digestOf(Buffer.concat(inputs))];
  if (fs.existsSync(`${path}.built`) && fs.readFileSync(`${path}.built`, "utf8") === digest) return path;
  fs.mkdirSync(dirname(path), { recursive: true });
  execFileSync(clang, [...FLAGS, ...flags, "-o", path], { stdio: "inherit" });
  fs.writeFileSync(`${path}.built`, digest);
  return path;
}

async function corpusOf(target: Target): Promise<string> {
  const corpus = join(home, `${target}-corpus`);
  if (fs.existsSync(corpus)) return corpus;
  const sandbox = new Sandbox();
  const seeds = await SEEDS[target](sandbox).finally(() => sandbox.dispose());
  fs.mkdirSync(corpus, { recursive: true });
  for (const [name, bytes] of Object.entries(seeds)) fs.writeFileSync(join(corpus, name), bytes);
  return corpus;
}

/** A copy of the installation whose addon is sanitised. Node itself is not, so it gets the runtime by preloading. */
function sanitisedInstallation(): NodeJS.ProcessEnv {
  const includes = [join(dirname(process.execPath), "../include/node"), "node_modules/node-addon-api"];
  build("build/Release/addon.node", [
    ...["-shared", "-fPIC", "-shared-libsan", "-DNAPI_VERSION=9", "-DNAPI_CPP_EXCEPTIONS"],
    ...includes.map((folder) => `-I${folder}`),
    ...sourcesIn("native/addon", "native/scanner", "native/system"),
  ]);
  for (const path of ["dist", "build/stamp"]) fs.cpSync(path, join(home, path), { recursive: true });
  const name = `libclang_rt.asan-${process.arch === "arm64" ? "aarch64" : "x86_64"}.so`;
  const runtime = execFileSync(clang, [resources, `-print-file-name=${name}`], { encoding: "utf8" }).trim();
  // Node frees little before it exits, and WebAssembly traps by SIGSEGV.
  return {
    ...process.env,
    PATH: `${llvm}/bin:${process.env.PATH}`,
    LD_PRELOAD: runtime,
    ASAN_OPTIONS: "detect_leaks=0:allow_user_segv_handler=1:quarantine_size_mb=64",
  };
}

async function fuzz(target: Target, seconds: number): Promise<boolean> {
  const corpus = await corpusOf(target);
  if (target === "native") {
    const program = build("native", [
      "-fsanitize=fuzzer",
      "test/fuzz/native.cc",
      ...sourcesIn("native/scanner", "native/wire"),
    ]);
    const options = [`-max_total_time=${seconds}`, "-timeout=20", "-verbosity=0", "-print_final_stats=1"];
    return (
      spawnSync(program, [...options, `-artifact_prefix=${home}/native-`, corpus], { stdio: "inherit" }).status === 0
    );
  }
  const failure = join(home, `${target}-failure-${Date.now()}`);
  const { status } = spawnSync(
    process.execPath,
    [join(home, "dist/test/fuzz/driver.js"), target, corpus, String(seconds), failure],
    {
      stdio: "inherit",
      env: sanitisedInstallation(),
      timeout: 1000 * (seconds + HANG_SECONDS),
    },
  );
  if (status !== 0) console.error(`The ${target} target failed or hung on ${failure}`);
  return status === 0;
}

process.chdir(projectRoot);
const args = process.argv.slice(2);
const seconds = /^\d+$/.test(args[0] ?? "") ? Number(args.shift()) : DEFAULT_SECONDS;
for (const target of args.length > 0 ? args : Object.keys(SEEDS)) {
  if (!Object.hasOwn(SEEDS, target))
    throw new Error(`There is no target ${target}. The targets are: ${Object.keys(SEEDS).join(", ")}`);
  console.log(`Fuzzing ${target} for ${seconds} s`);
  if (!(await fuzz(target as Target, seconds))) process.exitCode = 1;
}
