/** A client written from docs/protocol.md alone, on a msgpack library that offlink does not use. */

import { spawnSync } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { createConnection, type Socket } from "node:net";
import { decode, ExtensionCodec, encode } from "@msgpack/msgpack";
import fc from "fast-check";
import { expect, test } from "vitest";
import { compileProgram, linkLine, startDaemon, statusOf, wrapperArguments } from "./support/daemon.js";
import { Project } from "./support/project.js";

const extensionCodec = Object.assign(new ExtensionCodec(), {
  decode: (_: Uint8Array, type: number) => expect.fail(`the daemon used msgpack extension ${type}`),
});

function frame(body: Uint8Array, size = body.length): Buffer {
  const prefix = Buffer.alloc(4);
  prefix.writeUInt32LE(size);
  return Buffer.concat([prefix, body]);
}

async function* messagesOf(socket: Socket) {
  let pending = Buffer.alloc(0);
  for await (const chunk of socket) {
    pending = Buffer.concat([pending, chunk]);
    while (pending.length >= 4 && pending.length >= 4 + pending.readUInt32LE()) {
      const end = 4 + pending.readUInt32LE();
      yield decode(pending.subarray(4, end), { extensionCodec });
      pending = pending.subarray(end);
    }
  }
}

function openClient(path: string, project: Project) {
  const socket = createConnection(path);
  const messages = messagesOf(socket);
  const send = (message: object) => socket.write(frame(encode(message)));
  const env = Object.entries(project.env).map(([name, value]) => `${name}=${value}`);
  return async (request: object) => {
    send({ protocol: 1, cwd: project.folder, env, ...request });
    for (const seen = []; ; ) {
      const { value: message } = await messages.next();
      seen.push(message);
      if (["result", "error", "exit", "exec"].includes(message.type)) return { last: message, seen };
      if (message.type !== "run") continue;
      const { status } = spawnSync(message.argv[0], message.argv.slice(1), { cwd: project.folder, env: project.env });
      send({ type: "ran", status, signal: 0, error: "" });
    }
  };
}

/** Sends the bytes, and returns all that the daemon says before it closes the connection. */
async function replyTo(path: string, bytes: Uint8Array, { isLast = true } = {}) {
  const socket = createConnection(path);
  if (isLast) socket.end(bytes);
  else socket.write(bytes);
  const messages = [];
  for await (const message of messagesOf(socket)) messages.push(message);
  return messages;
}

test("every method and a command work over one connection, in plain msgpack", async () => {
  const project = await compileProgram(new Project());
  const { socket, pid } = await startDaemon(project);
  const request = openClient(socket, project);
  const call = async (method: string, params: object) => (await request({ type: "call", method, params })).last;

  const args = await wrapperArguments(project, ...linkLine());
  const { last, seen } = await request({ type: "call", method: "link", params: { args } });
  expect(seen.map(({ type }) => type)).toEqual(expect.arrayContaining(["scratch", "progress", "run"]));
  expect(last).toEqual({ type: "result", value: { status: 0, report: await project.explain("app") } });
  expect(await project.run("./app")).toBe("3 4");

  expect((await call("explain", { output: null })).value).toEqual(last.value.report);
  expect((await call("status", {})).value).toMatchObject({ pid, socket });
  expect((await call("images", { paths: ["app"] })).value.images).toEqual(
    JSON.parse((await project.offlink("images app --json")).stdout),
  );
  expect((await call("check", { paths: ["/bin/sh"], gpus: ["sm_90"] })).value.runs).toBe(true);
  expect(Buffer.from((await call("extract", { file: "app" })).value.bytes)).toEqual(
    (await project.offlink("extract app -o -")).bytes,
  );
  expect(await call("toString", {})).toEqual({
    type: "error",
    message: expect.stringContaining("expected one of link, images"),
  });

  const version = await request({ type: "command", argv: ["offlink", Buffer.from("--version")] });
  expect(version.seen).toMatchObject([
    { type: "write", fd: 1 },
    { type: "exit", status: 0 },
  ]);
  expect(Buffer.from(version.seen[0].data).toString()).toBe((await project.offlink("--version")).stdout);
});

test("a malformed, oversized or stalled request harms nobody else", async () => {
  const project = new Project();
  const { socket, pid } = await startDaemon(project);
  const status = { type: "call", protocol: 1, cwd: "/", method: "status" };
  const stalled = [Buffer.alloc(0), Buffer.from([9, 0]), frame(encode(status)).subarray(0, 12)].map((bytes) =>
    replyTo(socket, bytes, { isLast: false }),
  );

  const refusals: [Uint8Array, string][] = [
    [frame(Buffer.alloc(0), 2 ** 32 - 1), "exceeds the limit"],
    [frame(encode({ ...status, protocol: 2 })), "this daemon speaks protocol 1"],
    [frame(encode({ ...status, cwd: "relative" })), "cwd: expected an absolute path"],
    [frame(encode({ ...status, env: ["A=\0"] })), "env.0: expected"],
    [frame(encode({ type: "ran", status: 0, signal: 0, error: "" })), "out of turn"],
    [frame(encode(null)), "message: expected"],
    [frame(Buffer.alloc(0)), ""],
    [frame(Buffer.alloc(200_000, 0x91)), ""],
    // An array and a map that claim four billion items.
    [frame(Buffer.from("ddffffffff", "hex")), ""],
    [frame(Buffer.from("dfffffffff", "hex")), ""],
  ];
  for (const [bytes, cause] of refusals) {
    expect(await replyTo(socket, bytes, { isLast: false }), cause).toEqual([
      { type: "write", fd: 2, data: expect.stringMatching(`malformed request: .*${cause}`) },
      { type: "exit", status: 2 },
    ]);
  }
  const damaged = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 3 }).map((edits) => {
    const body = Buffer.from(encode(status));
    for (const [at, byte] of edits) body[at % body.length] = byte;
    return frame(body);
  });
  for (const bytes of fc.sample(damaged, { seed: 6, numRuns: 200 })) await replyTo(socket, bytes);

  expect((await statusOf(project)).pid).toBe(pid);
  expect(await Promise.all(stalled)).toEqual([[], [], []]);
});

test("the log stays under its cap", async () => {
  const project = new Project();
  const { socket, log } = await startDaemon(project);
  fs.appendFileSync(log, Buffer.alloc(1 << 20, "an old line\n"));
  for (let count = 0; count < 2; count++) await replyTo(socket, frame(encode(null)));
  expect(fs.statSync(log).size).toBeLessThanOrEqual(1 << 20);
  expect(fs.readFileSync(log, "utf8")).toMatch(/malformed message\n$/);
});

test("a client that never reads its answer holds up nobody, and its closing ends its command", async () => {
  const project = new Project();
  const { socket: path } = await startDaemon(project);
  const socket = createConnection(path);
  const paths = Array.from({ length: 20_000 }, (_, index) => `missing-${index}.o`);
  socket.write(
    frame(encode({ type: "command", protocol: 1, cwd: project.folder, argv: ["offlink", "images", ...paths] })),
  );
  await once(socket, "readable");
  expect((await statusOf(project)).activeCommands).toBe(1);
  socket.destroy();
  await expect.poll(async () => (await statusOf(project)).activeCommands, { timeout: 60_000 }).toBe(0);
});
