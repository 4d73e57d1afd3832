/**
 * `images` and `extract` beside the vendors' tools, on LLVM's device runtime or on each file in the
 * folder BENCH_BINARIES. NVIDIA's files need cuobjdump on PATH. The suite fails unless both sides extract the same bytes.
 */

import * as fs from "node:fs";
import { basename, join, resolve } from "node:path";
import prettyBytes from "pretty-bytes";
import type { ContainerFormat, Image } from "../client/results.js";
import { digestOf } from "../daemon/system/bytes.js";
import { provideLlvm } from "../scripts/toolchains.js";
import { OFFLINK, Sandbox } from "../test/support/sandbox.js";
import { type Results, race, type Suite, time, timeWith } from "./measure.js";

const LISTING_ROUNDS = 21;
const EXTRACTING_ROUNDS = 5;
const LARGE_FILE_SIZE = 1e9;

interface Peers {
  /** The fastest tool that lists this container. */
  readonly list: string;
  /** Writes every image into the current folder, which holds the file as `input`. */
  extract(images: readonly Image[]): string[];
}

const BUNDLE_PEERS: Peers = { list: "llvm-readobj --offloading", extract: () => ["llvm-objdump --offloading input"] };
const PEERS: Readonly<Partial<Record<ContainerFormat, Peers>>> = {
  fatbin: { list: "cuobjdump -lelf", extract: () => ["cuobjdump -all -xelf all -xptx all input"] },
  "offload-binary": {
    list: "llvm-objdump --offloading",
    extract: (images) => [
      `llvm-offload-binary input ${images.map(({ arch }) => `--image=arch=${arch},file=${arch}`).join(" ")}`,
    ],
  },
};

function binaries(): string[] {
  const folder = process.env.BENCH_BINARIES;
  if (!folder) return [join(provideLlvm(19), "lib/libomptarget.devicertl.a")];
  return fs.readdirSync(folder).map((name) => resolve(folder, name));
}

/** llvm-objdump also writes each bundle's empty host entry. */
function digestsIn(folder: string): string[] {
  const names = fs.readdirSync(folder).filter((name) => name !== "input" && !name.includes(".host-"));
  return names.map((name) => digestOf(fs.readFileSync(join(folder, name)))).sort();
}

async function list(sandbox: Sandbox, file: string, peer: string, results: Results): Promise<void> {
  const times = await race(LISTING_ROUNDS, {
    seen: () => time(sandbox, [OFFLINK, "images", file]),
    // The daemon remembers a file by its path.
    unseen: (round) => {
      fs.symlinkSync(file, sandbox.path(`${round}-${basename(file)}`));
      return time(sandbox, [OFFLINK, "images", `${round}-${basename(file)}`]);
    },
    peer: () => time(sandbox, peer, [file]),
  });
  const beside = { baseline: `\`${peer}\``, baselineMs: times.peer };
  results.compare({ name: `\`images ${basename(file)}\`, first time`, offlinkMs: times.unseen, ...beside });
  results.compare({ name: "the same again", offlinkMs: times.seen, ...beside });
}

async function extract(sandbox: Sandbox, file: string, commands: string[], results: Results): Promise<void> {
  const inEmptyFolder = async (name: string, ...all: string[][]): Promise<number> => {
    const cwd = sandbox.path(name);
    fs.rmSync(cwd, { recursive: true, force: true });
    fs.mkdirSync(cwd);
    fs.symlinkSync(file, join(cwd, "input"));
    let total = 0;
    for (const command of all) total += await timeWith(sandbox, { cwd }, command);
    return total;
  };
  const times = await race(fs.statSync(file).size > LARGE_FILE_SIZE ? 3 : EXTRACTING_ROUNDS, {
    ours: () => inEmptyFolder("ours", [OFFLINK, "extract", "input", "--out-dir", "."]),
    peer: () => inEmptyFolder("peer", ...commands.map((command) => command.split(" "))),
  });
  const [ours, theirs] = [digestsIn(sandbox.path("ours")), digestsIn(sandbox.path("peer"))];
  if (ours.join() !== theirs.join()) throw new Error(`${file}: the peer extracted other images`);
  const baseline = `\`${commands[0]?.split(" ")[0]}\``;
  results.compare({ name: `\`extract\` all ${ours.length}`, offlinkMs: times.ours, baseline, baselineMs: times.peer });
}

/** By how much a new daemon's peak memory grows. */
async function memoryToList(sandbox: Sandbox, file: string): Promise<number> {
  await sandbox.offlink("stop");
  await sandbox.run([OFFLINK, "start"]);
  const status = `/proc/${await sandbox.daemonPid()}/status`;
  const bytesOf = (field: string): number =>
    1024 * Number(new RegExp(`^${field}:\\s*(\\d+)`, "m").exec(fs.readFileSync(status, "utf8"))?.[1]);
  const before = bytesOf("VmRSS");
  await sandbox.run([OFFLINK, "images", file]);
  return bytesOf("VmHWM") - before;
}

export const suite: Suite = async (results) => {
  const sandbox = new Sandbox();
  try {
    for (const file of binaries()) {
      const isLarge = fs.statSync(file).size > LARGE_FILE_SIZE;
      const memory = isLarge ? await memoryToList(sandbox, file) : undefined;
      const images: Image[] = JSON.parse(await sandbox.run([OFFLINK, "images", "--json", file]));
      const peers = PEERS[images[0]?.container ?? "none"] ?? BUNDLE_PEERS;
      await list(sandbox, file, peers.list, results);
      if (memory !== undefined) results.note("memory that listing adds", prettyBytes(memory));
      if (images.length > 0) await extract(sandbox, file, peers.extract(images), results);
    }
  } finally {
    await sandbox.dispose();
  }
};
