import { closeSync, rmSync } from "node:fs";
import { createServer, type Socket } from "node:net";
import type { ClientRequest, LastMessage } from "../../client/protocol.js";
import type { Daemon } from "../commands/context.js";
import { answer, isStatusQuestion } from "../commands/dispatch.js";
import { Services } from "../link/services.js";
import { addon } from "../system/addon.js";
import type { Caller } from "../system/caller.js";
import { statIfAny } from "../system/files.js";
import { enableLog, log } from "../system/log.js";
import { parseSeconds } from "../system/settings.js";
import { WatchedFolders } from "../watch/folders.js";
import { WorkAhead } from "../watch/work-ahead.js";
import { Connection } from "./connection.js";
import { Idleness } from "./idleness.js";
import { removeLeftovers } from "./leftovers.js";

/** The launcher has bound the socket and taken the lock before it starts us. */
const LISTENER_FD = 3;
const LOCK_FD = 4;

const DEFAULT_IDLE_SECONDS = 30 * 60;
const TIDY_AFTER_MS = 2_000;
const REST_AFTER_MS = 20_000;

/** Serves clients until it is told to stop or has long been idle. */
class ResidentDaemon implements Daemon {
  readonly socketPath: string;
  readonly logPath: string;
  readonly workAhead: WorkAhead;
  readonly folders = new WatchedFolders();

  private readonly server = createServer((socket) => this.accept(socket));
  private readonly socketInode: number | undefined;
  private readonly commands = new Set<Promise<LastMessage>>();
  private readonly idleness: Idleness;
  private stopperCount = 0;
  private isListening = true;

  /** `allowances` are those of the client that started us. */
  constructor(
    private readonly address: string,
    private readonly allowances: readonly number[],
    private readonly services: Services,
  ) {
    this.socketPath = `${address}.sock`;
    this.logPath = `${address}.log`;
    this.socketInode = statIfAny(this.socketPath)?.ino;
    removeLeftovers(address);
    const idleMs = 1000 * (parseSeconds(process.env.OFFLINK_IDLE_SECONDS ?? "") ?? DEFAULT_IDLE_SECONDS);
    this.idleness = new Idleness([
      { afterMs: TIDY_AFTER_MS, act: (isStillIdle) => services.tidy(isStillIdle) },
      { afterMs: Math.min(REST_AFTER_MS, idleMs / 2), act: (isStillIdle) => services.rest(isStillIdle) },
      {
        afterMs: idleMs,
        act: () => (this.isReachable && this.folders.isAnyWatched ? this.idleness.restart() : this.retire()),
      },
    ]);
    this.workAhead = new WorkAhead(address, services, (work) => this.idleness.keepAwake(work));
    this.server.on("error", (error) => log(`cannot accept a client: ${error.message}`));
    this.server.listen({ fd: LISTENER_FD });
    for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"]) process.on(signal, () => this.retire());
  }

  get commandCount(): number {
    return this.commands.size;
  }

  async stop(): Promise<void> {
    this.stopperCount++;
    this.stopListening();
    while (this.commands.size > this.stopperCount) await Promise.race(this.commands);
    await this.services.settle();
  }

  /** Something may have cleaned the folder, and the name may by now be a successor's. */
  private get isReachable(): boolean {
    return this.isListening && statIfAny(this.socketPath)?.ino === this.socketInode;
  }

  private accept(socket: Socket): void {
    const { fd } = (socket as Socket & { _handle: { fd: number } })._handle;
    if (addon.peerIsSameUser(fd)) new Connection(socket, (caller, request) => this.serve(caller, request));
    else socket.destroy();
  }

  /** A niced, pinned or limited client must not slow everyone's links for good, just because it came first. */
  private isOutrankedBy(request: ClientRequest): boolean {
    if (request.type !== "command" || request.allowances.length !== this.allowances.length) return false;
    const gains = request.allowances.map((value, index) => value - (this.allowances[index] ?? 0));
    return gains.every((gain) => gain >= 0) && gains.some((gain) => gain > 0) && !this.folders.isAnyWatched;
  }

  private async serve(caller: Caller, request: ClientRequest): Promise<LastMessage> {
    const work = (): Promise<LastMessage> =>
      answer(request, { caller, services: this.services, daemon: this, status: 0 });
    // Watching the daemon must not be what keeps it awake.
    if (isStatusQuestion(request, caller)) return work();
    if (this.isOutrankedBy(request)) {
      log("making way for a client with a higher priority or wider limits");
      this.retire();
      return { type: "retired" };
    }
    // Begun a moment later, so that the command finds itself in the set.
    const command = this.idleness.keepAwake(() => Promise.resolve().then(work));
    this.commands.add(command);
    const last = await command;
    this.commands.delete(command);
    if (this.commands.size === 0 && !this.isReachable) this.retire();
    return last;
  }

  /** A client that loses us from here on starts a successor, or does its work in a child. */
  private stopListening(): void {
    if (!this.isListening) return;
    const closing = this.workAhead.close();
    this.services.later(() => closing);
    if (this.isReachable) {
      const emptyLog = statIfAny(this.logPath)?.size === 0 ? [this.logPath] : [];
      for (const path of [...emptyLog, this.socketPath, `${this.address}.lock`]) rmSync(path, { force: true });
    }
    this.isListening = false;
    this.server.close();
    closeSync(LOCK_FD);
  }

  private async retire(): Promise<void> {
    this.stopListening();
    await this.services.close();
    // Otherwise the last command to end brings us back here. The wait lets its last message out.
    setImmediate(() => this.commands.size === 0 && process.exit(0));
  }
}

export function serveAll(address: string, allowances: readonly number[], cacheFolder: string): void {
  enableLog();
  new ResidentDaemon(address, allowances, new Services(cacheFolder));
}
