/** Finds the LLVM toolchains that the tests, the demo and the benchmark use, and fetches those that are missing. */

import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { delimiter, dirname, join, relative } from "node:path";
import { fileURLToPath } from "node:url";

export const MAJORS = [19, 22] as const;
export type Major = (typeof MAJORS)[number];

/** The tests load this file from its source, and everything else from dist. */
export const projectRoot = fileURLToPath(new URL(import.meta.url.endsWith(".ts") ? ".." : "../..", import.meta.url));
const home = join(projectRoot, ".toolchains");

interface Kit {
  readonly name: string;
  /** Its folder, from the root of the file system. */
  readonly prefix: string;
  readonly packages: readonly string[];
  readonly needs: readonly string[];
  /** Whoever starts its programs tells them where their libraries are. */
  readonly isServer?: boolean;
}

const OPENMP_PACKAGES: Readonly<Record<Major, string[]>> = {
  19: ["libomp-19-dev"],
  22: ["libomp-22-dev", "liboffload-22-dev"],
};

function llvmKit(major: Major): Kit {
  const tools = ["clang", "clang-linker-wrapper", "clang-offload-bundler", "ld.lld", "llvm-objcopy"].map(
    (tool) => `bin/${tool}`,
  );
  return {
    name: `llvm-${major}`,
    prefix: `usr/lib/llvm-${major}`,
    packages: [`clang-${major}`, `clang-tools-${major}`, `lld-${major}`, `llvm-${major}`, ...OPENMP_PACKAGES[major]],
    needs: [...tools, "lib/libomp.so", "lib/libomptarget.so"],
  };
}

const toolKit = (name: string, program = name): Kit => ({
  name,
  prefix: "usr",
  packages: [name],
  needs: [`bin/${program}`],
});
const TOOL_KITS = { mold: toolKit("mold"), cmake: toolKit("cmake"), ninja: toolKit("ninja-build", "ninja") } as const;

const SERVER_KITS = {
  nginx: {
    name: "nginx",
    prefix: "usr",
    packages: ["nginx", "openssl"],
    needs: ["sbin/nginx", "bin/openssl"],
    isServer: true,
  },
  slurm: {
    name: "slurm",
    prefix: "usr",
    packages: ["slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins", "munge"],
    needs: ["sbin/slurmctld-wlm", "sbin/slurmd-wlm", "sbin/munged", "bin/srun"],
    isServer: true,
  },
} as const;

function locate(kit: Kit): string | undefined {
  const prefixes = [join("/", kit.prefix), join(home, kit.name, kit.prefix)];
  return prefixes.find((prefix) => kit.needs.every((file) => fs.existsSync(join(prefix, file))));
}

/** Runs apt with its state in our own folder, which needs no root. */
function apt(args: readonly string[], cwd = home): string {
  const state = [
    `Dir::State::lists=${home}/apt/lists`,
    `Dir::Cache=${home}/apt/cache`,
    "Debug::NoLocking=1",
    "APT::Sandbox::User=root",
  ];
  return execFileSync("apt-get", ["-qq", ...state.flatMap((option) => ["-o", option]), ...args], {
    cwd,
    encoding: "utf8",
    stdio: ["ignore", "pipe", "inherit"],
  });
}

/** The kit's packages and all that they need, less the system's own libraries that are installed already. */
function packagesToFetch(kit: Kit): string[] {
  const plan = (...options: string[]): string[] =>
    [
      ...apt([...options, "--simulate", "--no-install-recommends", "install", ...kit.packages]).matchAll(
        /^Inst (\S+)/gm,
      ),
    ].map(([, name = ""]) => name);
  // A toolchain finds its parts by their place beside it, so none of them can come from the system.
  const ownParts = plan("-o", "Dir::State::status=/dev/null").filter((name) =>
    /llvm|clang|lld|^libomp|^liboffload/.test(name),
  );
  return [...new Set([...kit.packages, ...ownParts, ...plan()])].filter((name) => !/^(libc6|libc-|locales)/.test(name));
}

/** Debian's programs look for libraries in ../lib and the system's folders, and ours are in neither. */
function makeRunnable(root: string, kit: Kit): void {
  const prefix = join(root, kit.prefix);
  const folders = ["usr/lib", "lib"].flatMap((parent) => {
    const names = fs.existsSync(join(root, parent)) ? fs.readdirSync(join(root, parent)) : [];
    return names.filter((name) => name.endsWith("-linux-gnu")).map((name) => join(root, parent, name));
  });
  if (kit.prefix === "usr") {
    for (const program of kit.needs.map((file) => join(prefix, file))) {
      fs.renameSync(program, `${program}.real`);
      const libraries = folders.map((folder) => `$here/${relative(dirname(program), folder)}`).join(":");
      const script = `#!/bin/sh\nhere=$(dirname "$(readlink -f "$0")")\nLD_LIBRARY_PATH="${libraries}" exec "$here/${relative(dirname(program), program)}.real" "$@"\n`;
      fs.writeFileSync(program, script, { mode: 0o755 });
    }
    return;
  }
  for (const folder of folders) {
    for (const name of fs.readdirSync(folder).filter((file) => /\.so(\.|$)/.test(file))) {
      const link = join(prefix, "lib", name);
      if (!fs.lstatSync(link, { throwIfNoEntry: false }))
        fs.symlinkSync(relative(dirname(link), join(folder, name)), link);
    }
  }
}

let hasPackageLists = false;

function fetch(kit: Kit): void {
  console.log(
    `No complete ${kit.name} is installed. Fetching the distribution's packages into ${relative(process.cwd(), home)}/${kit.name}`,
  );
  const [root, staging, downloads] = [
    join(home, kit.name),
    join(home, `${kit.name}.partial`),
    join(home, "apt/downloads"),
  ];
  for (const folder of [root, staging, downloads]) fs.rmSync(folder, { recursive: true, force: true });
  for (const folder of ["apt/lists/partial", "apt/cache/archives/partial", "apt/downloads"])
    fs.mkdirSync(join(home, folder), { recursive: true });
  if (!hasPackageLists) apt(["update"]);
  hasPackageLists = true;
  apt(["download", ...packagesToFetch(kit)], downloads);
  for (const file of fs.readdirSync(downloads)) execFileSync("dpkg", ["-x", join(downloads, file), staging]);
  if (!kit.isServer) makeRunnable(staging, kit);
  fs.renameSync(staging, root);
  fs.rmSync(downloads, { recursive: true });
}

function provide(kit: Kit): string {
  if (!locate(kit)) fetch(kit);
  const prefix = locate(kit);
  if (!prefix) throw new Error(`the packages ${kit.packages.join(", ")} did not give a complete ${kit.name}`);
  return prefix;
}

/** The toolchain's prefix, which holds bin and lib. */
export function provideLlvm(major: Major): string {
  return provide(llvmKit(major));
}

export function provideTool(name: keyof typeof TOOL_KITS): string {
  return join(provide(TOOL_KITS[name]), "bin", name);
}

/** A resource folder for clang 22 with the sanitisers' runtimes and libFuzzer, which only the fuzzers need. */
export function provideSanitisers(): string {
  const prefix = "usr/lib/llvm-22/lib/clang/22";
  return provide({ name: "sanitisers", prefix, packages: ["libclang-rt-22-dev"], needs: ["lib/linux"] });
}

/** The prefix of a server's packages. They are only unpacked, so no service is installed or started. */
export function provideServer(name: keyof typeof SERVER_KITS): string {
  return provide(SERVER_KITS[name]);
}

export function provideAll(): void {
  for (const major of MAJORS) provideLlvm(major);
  for (const kit of Object.values({ ...TOOL_KITS, ...SERVER_KITS })) provide(kit);
}

/** NVIDIA's tools are not in the distribution, so they are used only where they are installed. */
export function hasCuda(): boolean {
  const folders = (process.env.PATH ?? "").split(delimiter);
  return ["ptxas", "nvlink", "fatbinary"].every((tool) => folders.some((folder) => fs.existsSync(join(folder, tool))));
}
