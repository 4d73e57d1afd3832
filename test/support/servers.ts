/** What the tests' own servers have in common. They listen on loopback and run as whoever runs the tests. */

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { type AddressInfo, connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

export async function freePorts(count: number): Promise<number[]> {
  const servers = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const ports = servers.map((server) => (server.address() as AddressInfo).port);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return ports;
}

export function isListening(port: number): Promise<boolean> {
  const socket = connect(port, "127.0.0.1");
  return once(socket, "connect")
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy());
}

/** The first result of `look` that is not false or empty. */
export async function until<T>(what: string, look: () => T | Promise<T>): Promise<NonNullable<T>> {
  for (const deadline = Date.now() + 120_000; Date.now() < deadline; await sleep(50)) {
    const result = await look();
    if (result) return result;
  }
  throw new Error(`gave up waiting for ${what}`);
}

/** The folders of libraries in packages that were unpacked with `prefix` as their /usr. */
export function libraryFoldersOf(prefix: string): string[] {
  return [join(prefix, "lib"), join(dirname(prefix), "lib")].flatMap((parent) =>
    (fs.existsSync(parent) ? fs.readdirSync(parent) : []).flatMap((name) =>
      name.endsWith("-linux-gnu") ? join(parent, name) : [],
    ),
  );
}

/** A private folder, and the server processes that use it. */
export class ServerHome {
  readonly folder = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "offlink-server-")));
  private readonly children: ChildProcess[] = [];

  path(name: string): string {
    return join(this.folder, name);
  }

  async launch(argv: string[], env: NodeJS.ProcessEnv, isReady: () => boolean | Promise<boolean>): Promise<void> {
    const logPath = this.path(`server${this.children.length}.log`);
    const log = fs.openSync(logPath, "w");
    // A test run that is killed takes its servers with it.
    const child = spawn("setpriv", ["--pdeathsig", "KILL", ...argv], { env, stdio: ["ignore", log, log] });
    fs.closeSync(log);
    this.children.push(child);
    await until(`${argv[0]} to start`, () => {
      if (child.exitCode !== null) throw new Error(`${argv[0]} ended\n${fs.readFileSync(logPath)}`);
      return isReady();
    });
  }

  async stop(): Promise<void> {
    const alive = this.children.filter((child) => child.exitCode === null && child.signalCode === null);
    await Promise.all(alive.map((child) => child.kill("SIGKILL") && once(child, "exit")));
    fs.rmSync(this.folder, { recursive: true, force: true, maxRetries: 5 });
  }
}
