import * as fs from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { projectRoot } from "../scripts/toolchains.js";
import { SCALE_SOURCES } from "./support/kernels.js";
import { hostOpenMp } from "./support/languages.js";
import { Project, Sandbox, type Words } from "./support/project.js";

const LANGUAGE = hostOpenMp("-O1 -foffload-lto");
/** npm needs its user's settings and cache. */
const NPM_ENV = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !/^npm_(?!config_(registry|cache)$)/.test(name)),
  ),
  npm_config_prefer_offline: "true",
  npm_config_audit: "false",
};
const MACHINE_OFFSET = 18;

let store: Sandbox;
let tarball: string;
let packed: string[];

const npm = (box: Sandbox, ...args: Words) => box.runWith({ env: NPM_ENV }, "npm", ...args);
const isNative = (path: string) => fs.readFileSync(path).subarray(0, 4).toString() === "\x7fELF";

beforeAll(async () => {
  store = new Sandbox();
  const [{ filename, files }] = JSON.parse((await npm(store, "pack --json --ignore-scripts", [projectRoot])).stdout);
  tarball = store.path(filename);
  packed = files.map(({ path }) => path);
});
afterAll(() => store.dispose());

/** Installs into a folder whose name has a space and an accent. */
async function install(flags: string, release = tarball) {
  const project = new Project(22, { ...SCALE_SOURCES, "package.json": "{}" }, "my projèct");
  const isGlobal = flags.includes("-g");
  const add = (file: string) => npm(project, "install", flags, [`--prefix=${project.folder}`, file]);
  await add(release);
  const offlink = project.path(isGlobal ? "bin/offlink" : "node_modules/.bin/offlink");
  onTestFinished(async () => void (await project.try({}, [offlink], "stop")));
  return { project, offlink, add, root: project.path(`${isGlobal ? "lib/" : ""}node_modules/offlink`) };
}

/** Returns the folder that clang was given. */
async function expectToLink({ project, offlink }: { project: Project; offlink: string }): Promise<string> {
  const bindir = (await project.run([offlink], "bindir")).trimEnd();
  expect(fs.readdirSync(bindir)).toEqual(["clang-linker-wrapper"]);
  const objects = await project.compile(LANGUAGE.compile, "app.c", "scale.c");
  await project.run(["clang++", "-B", bindir], ...LANGUAGE.link, objects, "-o app");
  expect(await project.run("./app")).toBe("15\n");
  const report = JSON.parse(await project.run([offlink], "explain --json app"));
  expect(report).toMatchObject({ outcome: "linked", targets: [{ mode: "partitioned" }] });
  return bindir;
}

/** A copy of the tarball, after `change` has had its way with the unpacked folder. */
async function repack(name: string, change: (root: string) => void): Promise<string> {
  fs.mkdirSync(store.path(name));
  await store.run(["tar", "-xf", tarball, "-C", name]);
  change(store.path(`${name}/package`));
  await store.run(`tar -czf ${name}.tgz -C ${name} package`);
  return store.path(`${name}.tgz`);
}

test("the tarball holds types, a licence and a changelog, and nothing of the tests or of this machine", async () => {
  expect(packed).toEqual(expect.arrayContaining(["dist/client/index.d.ts", "LICENSE", "CHANGELOG.md", "README.md"]));
  expect(packed.filter((path) => /^(dist\/)?(test|bench|examples)\/|(?<!\.d)\.ts$|\.[oa]$/.test(path))).toEqual([]);
  const { bytes } = await store.runWith({}, ["tar", "-xOf", tarball]);
  expect(bytes.includes(projectRoot)).toBe(false);
  expect(packed).not.toContain("build/node");
});

test("a local install links, gives the library, and keeps its bindir through an upgrade", async () => {
  const installed = await install("");
  const { project, offlink, add } = installed;
  expect(isNative(offlink)).toBe(true);
  const bindir = await expectToLink(installed);

  project.write({
    "list.mjs": `import { connect } from "offlink";
      console.log((await (await connect()).images(["app"])).images[0].offloadKind);`,
  });
  expect(await project.run([process.execPath], "list.mjs")).toBe("openmp\n");

  const oldDaemon = JSON.parse(await project.run([offlink], "status --json")).pid;
  onTestFinished(() => void process.kill(oldDaemon));
  await add(
    await repack("newer", (root) => {
      const manifest = JSON.parse(fs.readFileSync(join(root, "package.json"), "utf8"));
      fs.writeFileSync(join(root, "package.json"), JSON.stringify({ ...manifest, version: "99.0.0" }));
      fs.writeFileSync(join(root, "build/stamp"), "a newer build\n");
    }),
  );
  expect(await project.run([offlink], "--version")).toBe("99.0.0\n");
  expect(await expectToLink(installed)).toBe(bindir);
});

test("a global install links, and needs no Node on PATH", async () => {
  const installed = await install("-g");
  expect(isNative(installed.offlink)).toBe(true);
  const { stdout } = await installed.project.runWith({ env: { PATH: "/nowhere" } }, [installed.offlink], "bindir");
  expect(await expectToLink(installed)).toBe(stdout.trimEnd());
});

test("a global install from a git URL outlives npm's temporary clone", async () => {
  // The repository holds a finished build and an empty build script, which spares the test a minute of compiling.
  await repack("repository", (root) => {
    for (const file of ["package-lock.json", "scripts/prepare.js"])
      fs.cpSync(join(projectRoot, file), join(root, file));
    fs.writeFileSync(join(root, "scripts/build.js"), "");
  });
  const cwd = store.path("repository/package");
  for (const command of ["init", "add -f .", "-c user.name=test -c user.email= commit -m release"])
    await store.runWith({ cwd }, "git", command);
  const installed = await install("-g", `git+file://${cwd}`);
  expect(fs.lstatSync(installed.root).isDirectory()).toBe(true);
  expect(isNative(installed.offlink)).toBe(true);
  await expectToLink(installed);
});

test("with install scripts skipped, it links on the platform that packed it", async () => {
  const installed = await install("-g --ignore-scripts");
  const { project, offlink } = installed;
  expect(isNative(offlink)).toBe(false);
  await expectToLink(installed);
  fs.symlinkSync(offlink, project.path("clang-offload-bundler"));
  expect(await project.run("./clang-offload-bundler --help")).toContain("--unbundle");
});

test("with install scripts skipped on another platform, it names the command that builds it", async () => {
  const foreign = await repack("foreign", (root) => {
    for (const file of packed.map((path) => join(root, path)).filter(isNative))
      fs.writeFileSync(file, fs.readFileSync(file).fill(0xfe, MACHINE_OFFSET, MACHINE_OFFSET + 2));
  });
  const installed = await install("--ignore-scripts", foreign);
  const { status, stderr } = await installed.project.try({}, [installed.offlink], "bindir");
  expect(status).toBe(2);
  const [message, command] = stderr.split("\n");
  expect(message).toContain("packed for another platform");

  await installed.project.runWith({ env: NPM_ENV }, ["bash", "-c", command]);
  expect(isNative(installed.offlink)).toBe(true);
  await expectToLink(installed);
});
