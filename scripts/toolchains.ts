/** Finds the LLVM toolchains that the tests, the demo and the benchmark use, and fetches those that are missing. */

import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { basename, delimiter, dirname, join, relative } from "node:path";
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
  /** Whoever starts its programs tells them where their libraries are, if they have any. */
  readonly staysAsIs?: boolean;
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

const toolKit = (name: string, programs = [name]): Kit => ({
  name,
  prefix: "usr",
  packages: [name],
  needs: programs.map((program) => `bin/${program}`),
});
const TOOL_KITS = {
  mold: toolKit("mold"),
  cmake: toolKit("cmake", ["cmake", "ctest"]),
  ninja: toolKit("ninja-build", ["ninja"]),
} as const;
const PATCHELF_KIT: Kit = { ...toolKit("patchelf"), staysAsIs: true };

const SERVER_KITS = {
  nginx: {
    name: "nginx",
    prefix: "usr",
    packages: ["nginx", "openssl"],
    needs: ["sbin/nginx", "bin/openssl"],
    staysAsIs: true,
  },
  slurm: {
    name: "slurm",
    prefix: "usr",
    packages: ["slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins", "munge"],
    needs: ["sbin/slurmctld-wlm", "sbin/slurmd-wlm", "sbin/munged", "bin/srun"],
    staysAsIs: true,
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

/** Debian's programs and libraries look in the system's folders, and LLVM's in ../lib too. Ours are in neither. */
function makeRunnable(root: string, kit: Kit): void {
  const prefix = join(root, kit.prefix);
  const entriesOf = (folder: string): string[] =>
    fs.existsSync(folder) ? fs.readdirSync(folder).map((name) => join(folder, name)) : [];
  const folders = ["usr/lib", "lib"]
    .flatMap((parent) => entriesOf(join(root, parent)))
    .filter((folder) => folder.endsWith("-linux-gnu"));
  const libraries = folders.flatMap(entriesOf).filter((file) => /\.so(\.|$)/.test(basename(file)));
  const programs = kit.prefix === "usr" ? kit.needs.map((file) => join(prefix, file)) : [];

  const patchelf = (...args: string[]): string =>
    execFileSync(join(provide(PATCHELF_KIT), "bin/patchelf"), args, { encoding: "utf8" }).trim();
  for (const file of [...programs, ...libraries.filter((library) => /\.so\.\d/.test(library))]) {
    if (!fs.lstatSync(file).isFile() || patchelf("--print-rpath", file)) continue;
    patchelf("--set-rpath", folders.map((folder) => `$ORIGIN/${relative(dirname(file), folder)}`).join(":"), file);
  }
  if (programs.length > 0) return;
  for (const library of libraries) {
    const link = join(prefix, "lib", basename(library));
    if (!fs.lstatSync(link, { throwIfNoEntry: false })) fs.symlinkSync(relative(dirname(link), library), link);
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
  fs.rmSync(downloads, { recursive: true });
  if (!kit.staysAsIs) makeRunnable(staging, kit);
  fs.renameSync(staging, root);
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
