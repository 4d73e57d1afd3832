import { closeSync, rmSync } from "node:fs";
import { createServer, type Socket } from "node:net";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import type { Ending } from "../../client/protocol.js";
import type { Daemon } from "../commands/context.js";
import { dispatch } from "../commands/dispatch.js";
import type { Services } from "../link/services.js";
import { addon } from "../system/addon.js";
import type { Caller } from "../system/caller.js";
import { statIfAny } from "../system/files.js";
import { log } from "../system/log.js";
import { Connection } from "./connection.js";

/** The launcher has bound the socket and taken the lock before it starts us. */
const LISTENER_FD = 3;
const LOCK_FD = 4;

const DEFAULT_IDLE_SECONDS = 30 * 60;
const TIDY_AFTER_MS = 3_000;
const REST_AFTER_MS = 120_000;

/** V8 collects when it allocates, so an idle process would keep its garbage for good. */
function returnMemory(): void {
  setFlagsFromString("--expose-gc");
  runInNewContext("gc")({ type: "major", execution: "sync", flavor: "last-resort" });
  addon.trimHeap();
}

/** Serves clients until it is told to stop or has long been idle. */
export class ResidentDaemon implements Daemon {
  readonly socketPath: string;
  readonly logPath: string;

  private readonly server = createServer((socket) => this.accept(socket));
  private readonly socketInode: number | undefined;
  private readonly commands = new Set<Promise<Ending>>();
  private stopperCount = 0;
  private isListening = true;
  private idleTimers: NodeJS.Timeout[] = [];

  constructor(
    private readonly address: string,
    private readonly services: Services,
  ) {
    this.socketPath = `${address}.sock`;
    this.logPath = `${address}.log`;
    this.socketInode = statIfAny(this.socketPath)?.ino;
    this.server.on("error", (error) => log(`cannot accept a client: ${error.message}`));
    this.server.listen({ fd: LISTENER_FD });
    for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"]) process.on(signal, () => this.retire());
    this.becomeIdle();
  }

  otherCommandCount(): number {
    return this.commands.size - 1;
  }

  async stop(): Promise<void> {
    this.stopperCount++;
    this.stopListening();
    while (this.commands.size > this.stopperCount) await Promise.race(this.commands);
    await this.services.settle();
  }

  private accept(socket: Socket): void {
    const { fd } = (socket as Socket & { _handle: { fd: number } })._handle;
    if (addon.peerIsSameUser(fd)) new Connection(socket, (caller) => this.serve(caller));
    else socket.destroy();
  }

  private async serve(caller: Caller): Promise<Ending> {
    for (const timer of this.idleTimers) clearTimeout(timer);
    // Begun a moment later, so that the command finds itself in the set.
    const command = Promise.resolve().then(() =>
      dispatch({ caller, services: this.services, daemon: this, status: 0 }),
    );
    this.commands.add(command);
    const ending = await command;
    this.commands.delete(command);
    if (this.commands.size === 0) this.becomeIdle();
    return ending;
  }

  private becomeIdle(): void {
    const idleMs = 1000 * (Number(process.env.OFFLINK_IDLE_SECONDS) || DEFAULT_IDLE_SECONDS);
    const isReachable = this.isListening && statIfAny(this.socketPath)?.ino === this.socketInode;
    this.idleTimers = [
      setTimeout(returnMemory, TIDY_AFTER_MS),
      setTimeout(() => this.services.rest().then(returnMemory), REST_AFTER_MS),
      setTimeout(() => this.retire(), isReachable ? Math.min(idleMs, 2 ** 31 - 1) : 0),
    ];
  }

  /** A client that loses us from here on starts a successor, or does its work in a child. */
  private stopListening(): void {
    if (!this.isListening) return;
    this.isListening = false;
    // If something has cleaned the folder, these names may be a successor's.
    if (statIfAny(this.socketPath)?.ino === this.socketInode) {
      const emptyLog = statIfAny(this.logPath)?.size === 0 ? [this.logPath] : [];
      for (const path of [...emptyLog, this.socketPath, `${this.address}.lock`]) rmSync(path, { force: true });
    }
    this.server.close();
    closeSync(LOCK_FD);
  }

  private async retire(): Promise<void> {
    this.stopListening();
    await this.services.close();
    // Otherwise the last command to end brings us back here.
    if (this.commands.size === 0) process.exit(0);
  }
}
