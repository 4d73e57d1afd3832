/** Servers that misbehave in ways that nginx cannot be made to. */

import { once } from "node:events";
import { createServer, type RequestListener, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { Turns } from "../daemon/remote/turns.js";
import { Checkout, recompiledCount, sources } from "./support/checkout.js";
import { hip } from "./support/languages.js";
import { freePorts, until } from "./support/servers.js";

async function serve(listener: RequestListener): Promise<string> {
  const server = createServer(listener).listen(0, "127.0.0.1");
  onTestFinished(() => server.close().closeAllConnections());
  await once(server, "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

const writer = (url: string) => ({ OFFLINK_REMOTE_CACHE: url, OFFLINK_REMOTE_WRITE: "1" });
const notFound = (response: ServerResponse) => response.writeHead(404).end();

function drip(response: ServerResponse): void {
  const timer = setInterval(() => response.write("x"), 20);
  response.on("close", () => clearInterval(timer));
}

const FAULTS: [name: string, RequestListener | undefined, notice: RegExp][] = [
  ["is absent", undefined, /connection refused/],
  ["fails", (_, response) => response.writeHead(503).end("down"), /status 503/],
  ["redirects", (_, response) => response.writeHead(302, { location: "/login" }).end(), /status 302/],
  ["hangs up", (request) => request.socket.destroy(), /hang up|reset/],
  ["speaks no HTTP", (request) => request.socket.end("SSH-2.0\r\n"), /Parse Error/],
  ["never answers", () => {}, /too slow/],
  ["never ends an answer", (_, response) => drip(response), /too slow/],
  ["stalls in a long answer", (_, response) => response.write(Buffer.alloc(1 << 20)), /too slow/],
  ["answers each look-up just in time", (_, response) => setTimeout(notFound, 2000, response), /too slow/],
  ["sends a page for every key", (_, response) => response.end("<html>Sign in</html>"), /damaged entries/],
  [
    "cuts its answers short",
    (request, response) =>
      response.writeHead(200, { "content-length": 1000 }).write("OFLK", () => request.socket.end()),
    /cut short/,
  ],
];

test("a server in trouble costs one notice, and never the link", async () => {
  const checkout = await Checkout.of(22, sources("hip", 1, 4), hip("gfx90a,gfx1100"));
  const { bytes } = await checkout.linkCold({});
  for (const [name, listener, notice] of FAULTS) {
    const linked = await checkout.linkCold(
      writer(listener ? await serve(listener) : `http://127.0.0.1:${await freePorts(1)}`),
    );
    expect(linked.stderr, name).toMatch(/^offlink: warning: .* the shared cache at http:\/\/127\.0\.0\.1:\d+.*\n$/);
    expect(linked.stderr, name).toMatch(notice);
    expect(linked.bytes, name).toBe(bytes);
  }
});

test("the links that follow leave a failed server alone", async () => {
  let requests = 0;
  const env = writer(await serve((_, response) => response.writeHead(500).end(`${++requests}`)));
  const checkout = await Checkout.small();
  expect((await checkout.linkApp(env)).stderr).toContain("status 500");
  const next = await checkout.linkApp({ ...env, OFFLINK_LTO: "whole" });
  expect([next.stderr, next.targets[0]?.isReused, requests]).toEqual(["", false, 1]);
});

test("look-ups go out together, on connections that the server may close at any time", async () => {
  const checkout = await Checkout.of(22, sources("hip"), hip("gfx90a"));
  const used = new WeakSet();
  let [waiting, most] = [0, 0];
  const url = await serve((request, response) => {
    if (used.has(request.socket)) return void request.socket.destroy();
    used.add(request.socket);
    most = Math.max(most, ++waiting);
    response.on("finish", () => waiting--);
    setTimeout(notFound, 200, response);
  });
  const linked = await checkout.linkCold({ OFFLINK_REMOTE_CACHE: url });
  expect(linked.stderr).toBe("");
  expect(most).toBeGreaterThanOrEqual(recompiledCount(linked) / 2);
});

test("a small link's look-ups do not queue behind a large one's, nor a cancelled link's at all", async () => {
  const turns = new Turns(1);
  const [large, small, cancelled] = [new AbortController(), new AbortController(), new AbortController()];
  const served: string[] = [];
  const ask = ({ signal }: AbortController, name: string) => turns.run(signal, async () => served.push(name));
  const all = [
    ...Array.from({ length: 5 }, () => ask(large, "large")),
    ask(cancelled, "cancelled"),
    ask(small, "small"),
  ];
  cancelled.abort();
  await Promise.allSettled(all);
  await ask(small, "later");
  expect(served.join(" ")).toBe("large large small large large large later");
});

test("a link does not wait for its uploads, and `offlink stop` does", async () => {
  const held: ServerResponse[] = [];
  const paths: string[] = [];
  const url = await serve((request, response) => {
    paths.push(request.url ?? "");
    if (request.method === "PUT") held.push(response);
    else notFound(response);
  });
  const checkout = await Checkout.small();
  const linked = await checkout.linkApp(writer(`${url}/ac`));
  // The image, its set of partitions, and each of those.
  await until("the uploads", () => held.length === 2 + recompiledCount(linked));
  for (const path of paths) expect(path).toMatch(/^\/ac\/[0-9a-f]{64}$/);

  const stopping = checkout.offlink("stop");
  await until("the daemon to take no more clients", async () => (await checkout.daemonPid()) === null);
  expect(held.filter((response) => response.destroyed)).toEqual([]);
  for (const response of held) response.writeHead(201).end();
  expect(await stopping).toMatchObject({ status: 0, stderr: "" });
});

test("`offlink stop` gives up on uploads that never end", async () => {
  const url = await serve((request, response) => request.method === "PUT" || notFound(response));
  const checkout = await Checkout.small();
  const { stderr } = await checkout.linkCold(writer(url));
  expect(stderr).toMatch(/^offlink: warning: cannot store results in the shared cache at \S+: it .*\n$/);
  expect(await checkout.daemonPid()).toBe(null);
});
