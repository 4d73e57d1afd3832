import * as fs from "node:fs";
import { join } from "node:path";
import { connect, OfflinkError, type Progress } from "offlink";
import { expect, onTestFinished, test } from "vitest";
import { encodeFrame, msgpack } from "../client/framing.js";
import { projectRoot } from "../scripts/toolchains.js";
import {
  compileProgram,
  freezeCodeGenerators,
  GatedLinker,
  isAlive,
  linkLine,
  serversOf,
  setFactor,
  signalIfAlive,
  until,
  wrapperArguments,
} from "./support/daemon.js";
import { hip } from "./support/languages.js";
import { OFFLINK, Project } from "./support/project.js";

async function clientOf(project: Project, env = {}) {
  const client = await connect({ cwd: project.folder, env: { ...project.env, ...env } });
  onTestFinished(() => client.close());
  return client;
}

test("link gives the command line's bytes, with progress and a report", async () => {
  const project = await compileProgram(new Project());
  const client = await clientOf(project);
  expect(await client.explain()).toBeNull();
  const events: Progress[] = [];
  const result = await client.link(await wrapperArguments(project, ...linkLine()), {
    onProgress: (event) => events.push(event),
  });
  expect(result).toMatchObject({
    status: 0,
    stderr: "",
    report: { outcome: "linked", targets: [{ mode: "partitioned" }] },
  });
  expect(events.at(-1).total).toBeGreaterThan(3);
  expect(events.at(-1).finished).toBe(events.at(-1).total);
  expect(await project.run("./app")).toBe("3 4");
  expect(await client.explain("app")).toEqual(await project.explain("app"));
  await project.link(...linkLine("other"));
  expect(project.read("app").equals(project.read("other"))).toBe(true);
  expect(await client.status()).toMatchObject({ running: true, pid: await project.daemonPid() });

  const failed = await client.link(await wrapperArguments(project, ...linkLine("app", "-Wl,--bad-option")));
  expect(failed).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("--bad-option"),
    report: { outcome: "failed" },
  });

  project.write({ "plain.c": "int main() { return 0; }" });
  await project.compile([], "plain.c");
  const plain = await client.link(await wrapperArguments(project, "--offload-link plain.o -o plain"));
  expect(plain).toMatchObject({ status: 0, report: { outcome: "no-device-code" } });
  await project.run("./plain");
  expect(project.leftovers()).toEqual([]);
});

test("images, check and extract answer as the commands do, also when calls overlap", async () => {
  const project = new Project(22, { "sub/k.cpp": "__global__ void k(int *p) { *p = 1; }" });
  await project.compile(hip("gfx90a,gfx1100").compile, "sub/k.cpp");
  const client = await clientOf(project);
  const command = async (line: string) => JSON.parse((await project.offlink(line, "--json")).stdout);
  const [images, check, extracted] = await Promise.all([
    client.images(["sub/k.o"], { kernels: true, arch: undefined }),
    client.check(["sub/k.o"], { gpus: ["gfx90a", "gfx942"] }),
    client.extract("k.o", { arch: "gfx90a", cwd: "sub" }),
  ]);
  expect(images).toEqual({ images: await command("images sub/k.o --kernels"), errors: [] });
  expect(images.images).toHaveLength(2);
  expect(check).toEqual(await command("check sub/k.o --gpu gfx90a,gfx942"));
  expect(check.gpus.map(({ runs }) => runs)).toEqual([true, false]);
  expect(Buffer.from(extracted.bytes)).toEqual((await project.offlink("extract sub/k.o --arch gfx90a -o -")).bytes);

  expect((await client.images(["missing.o"])).errors).toEqual([expect.stringContaining("missing.o")]);
  await expect(client.extract("sub/k.o", { arch: "sm_90" })).rejects.toThrow(OfflinkError);
  await expect(client.images(["sub/k.o"], { archs: "gfx90a" })).rejects.toThrow("archs: there is no such field");
  await expect(client.images("sub/k.o")).rejects.toThrow("paths: expected Array");
  client.close();
  await expect(client.status()).rejects.toThrow("the client is closed");
});

test("an abort stops the code generators or the host linker, and leaves nothing", async () => {
  const project = await compileProgram(new Project());
  const client = await clientOf(project);
  const linker = new GatedLinker(project);
  const args = await wrapperArguments(project, ...linkLine("app", linker.flag));
  await expect(client.link(args, { signal: AbortSignal.abort("early") })).rejects.toBe("early");

  linker.shut();
  const atHost = new AbortController();
  const hostLink = client.link(args, { signal: atHost.signal });
  const pid = await linker.reached();
  atHost.abort("enough");
  await expect(hostLink).rejects.toBe("enough");
  expect(isAlive(pid)).toBe(false);
  linker.open();

  await setFactor(project, "f", 5);
  const frozen = freezeCodeGenerators(await project.daemonPid());
  const atDevice = new AbortController();
  const onProgress = ({ finished, total }: Progress) => finished < total && atDevice.abort();
  await expect(client.link(args, { signal: atDevice.signal, onProgress })).rejects.toMatchObject({
    name: "AbortError",
  });
  await until("the work stops", async () => !frozen.every(isAlive) && (await client.status()).activeCommands === 0);
  expect([project.exists("app"), project.leftovers()]).toEqual([false, []]);
  for (const each of frozen) signalIfAlive(each, "SIGCONT");
  expect((await client.link(args)).status).toBe(0);
});

test("closing the client stops its host linker", async () => {
  const project = await compileProgram(new Project());
  const client = await clientOf(project);
  const linker = new GatedLinker(project);
  linker.shut();
  const link = client.link(await wrapperArguments(project, ...linkLine("app", linker.flag)));
  const pid = await linker.reached();
  client.close();
  await expect(link).rejects.toThrow("the client is closed");
  expect(isAlive(pid)).toBe(false);
});

test("a large answer's memory is not kept for later ones", () => {
  encodeFrame({ bytes: Buffer.alloc(50e6) });
  expect(msgpack.pack({}).buffer.byteLength).toBeLessThan(1e6);
});

test("a client outlives its daemon, even in the middle of a link", async () => {
  const project = await compileProgram(new Project());
  const client = await clientOf(project);
  await client.status();
  await project.run([OFFLINK], "stop");
  const { pid } = await client.status();

  const linker = new GatedLinker(project);
  linker.shut();
  const link = client.link(await wrapperArguments(project, ...linkLine("app", linker.flag)));
  await linker.reached();
  process.kill(pid, "SIGKILL");
  linker.open();
  expect((await link).status).toBe(0);
  expect([await project.run("./app"), project.leftovers()]).toEqual(["3 4", []]);
});

test("under OFFLINK_DAEMON=0 a child does the work, and ends with the client", async () => {
  const project = await compileProgram(new Project());
  const client = await clientOf(project, { OFFLINK_DAEMON: "0" });
  expect((await client.link(await wrapperArguments(project, ...linkLine()))).report.outcome).toBe("linked");
  expect(await client.status()).toMatchObject({ running: false, cacheDir: project.cache });
  client.close();
  await until("the child ends", () => serversOf(project).length === 0);
});

test("a program that imports the package type-checks, and exits without closing its client", async () => {
  const project = new Project(22, {
    "use.mts": `
      import { connect, type Image } from "offlink";
      const client = await connect();
      const images: readonly Image[] = (await client.images(["use.mts"])).images;
      // @ts-expect-error
      images[0]?.architecture;
      console.log(images.length, (await client.status()).running);`,
  });
  fs.mkdirSync(project.path("node_modules"));
  fs.symlinkSync(projectRoot, project.path("node_modules/offlink"));
  const types = ["--typeRoots", join(projectRoot, "node_modules/@types"), "--types", "node"];
  await project.run(
    [join(projectRoot, "node_modules/.bin/tsc"), ...types],
    "--strict --module nodenext --target es2023 --skipLibCheck use.mts",
  );
  expect(await project.run([process.execPath], "use.mjs")).toBe("0 true\n");
});
