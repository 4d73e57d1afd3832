import { isUtf8 } from "node:buffer";
import { setMaxListeners } from "node:events";
import type { Socket } from "node:net";
import { encodeFrame, FrameDecoder } from "../../client/framing.js";
import type {
  ClientMessage,
  ClientReply,
  ClientRequest,
  DaemonMessage,
  LastMessage,
  Text,
} from "../../client/protocol.js";
import { asBuffer } from "../system/bytes.js";
import type { Caller } from "../system/caller.js";
import { describeError } from "../system/errors.js";
import { inFolder } from "../system/files.js";
import { log } from "../system/log.js";
import { splitOnce } from "../system/text.js";
import { parseClientMessage } from "./messages.js";

export type RequestHandler = (caller: Caller, request: ClientRequest) => Promise<LastMessage>;

interface Question {
  readonly replyType: ClientReply["type"];
  resolve(reply: ClientReply): void;
  reject(reason: unknown): void;
}

const MAX_FRAME_SIZE = 64 << 20;
const MAX_WRITE_SIZE = 1 << 20;
/** A client that has not sent a whole command by then is dropped. */
const PATIENCE_MS = 10_000;
/** The launcher gives up on a daemon that stays silent. */
const HEARTBEAT_MS = 3_000;

function decode(text: Text): string {
  return typeof text === "string" ? text : asBuffer(text).toString();
}

/** Some tools run in another folder than the client's, and must load the same libraries there. */
function environmentOf(entries: readonly Text[], cwd: string): Caller["env"] {
  const env = Object.fromEntries(entries.map((entry) => splitOnce(decode(entry), "=")));
  const anchor = (folder: string): string => (folder.startsWith("$") ? folder : inFolder(cwd, folder));
  env.LD_LIBRARY_PATH &&= env.LD_LIBRARY_PATH.replace(/[^:;]+/g, anchor);
  return env;
}

/** One client. It may send another request once the last has ended, and closing cancels the one that runs. */
export class Connection {
  private readonly decoder = new FrameDecoder(MAX_FRAME_SIZE);
  private readonly questions: Question[] = [];
  private command: AbortController | undefined;
  private timer: NodeJS.Timeout | undefined;
  /** Resolves when the client has gone and its command has tidied up. */
  readonly ended: Promise<void>;
  private running: Promise<void> = Promise.resolve();

  constructor(
    private readonly socket: Socket,
    private readonly handler: RequestHandler,
  ) {
    socket.on("data", (chunk) => this.receive(chunk));
    // A close follows every error.
    socket.on("error", () => {});
    this.ended = new Promise((resolve) => socket.on("close", () => resolve(this.cancel())));
    this.awaitCommand();
  }

  private awaitCommand(): void {
    clearTimeout(this.timer);
    if (!this.socket.destroyed) this.timer = setTimeout(() => this.socket.destroy(), PATIENCE_MS);
  }

  private cancel(): Promise<void> {
    clearTimeout(this.timer);
    this.command?.abort();
    for (const question of this.questions.splice(0)) question.reject(this.command?.signal.reason);
    return this.running;
  }

  private receive(chunk: Buffer): void {
    try {
      for (const message of this.decoder.push(chunk)) this.accept(parseClientMessage(message));
    } catch (error) {
      log("dropped a client that sent a malformed message");
      this.socket.removeAllListeners("data");
      this.send({
        type: "write",
        fd: 2,
        data: `offlink: error: malformed request: ${describeError(error).slice(0, 200)}\n`,
      });
      this.send({ type: "exit", status: 2 });
      this.socket.destroySoon();
      this.cancel();
    }
  }

  private accept(message: ClientMessage): void {
    const isRequest = message.type === "command" || message.type === "call";
    if (isRequest && !this.command) this.running = this.run(message);
    else if (!isRequest && this.questions[0]?.replyType === message.type) this.questions.shift()?.resolve(message);
    else throw new Error(`a ${message.type} message came out of turn`);
  }

  private async run(request: ClientRequest): Promise<void> {
    this.command = new AbortController();
    setMaxListeners(0, this.command.signal);
    clearTimeout(this.timer);
    this.timer = setInterval(() => this.socket.writableLength === 0 && this.send({ type: "alive" }), HEARTBEAT_MS);
    const ending = await this.handler(this.callerOf(request, this.command.signal), request);
    this.command = undefined;
    this.awaitCommand();
    this.send(ending);
  }

  private send(message: DaemonMessage): Promise<void> {
    return new Promise((resolve) =>
      this.socket.writable ? this.socket.write(encodeFrame(message), () => resolve()) : resolve(),
    );
  }

  private ask<T extends ClientReply["type"]>(
    message: DaemonMessage,
    replyType: T,
    signal: AbortSignal,
  ): Promise<Extract<ClientReply, { type: T }>> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      this.questions.push({ replyType, resolve: resolve as Question["resolve"], reject });
      this.send(message);
    });
  }

  private async write(fd: 1 | 2, data: Text): Promise<void> {
    const bytes = typeof data === "string" ? Buffer.from(data) : data;
    const frames: Promise<void>[] = [];
    for (let start = 0; start < bytes.length; start += MAX_WRITE_SIZE) {
      frames.push(this.send({ type: "write", fd, data: bytes.subarray(start, start + MAX_WRITE_SIZE) }));
    }
    await Promise.all(frames);
  }

  private callerOf(request: ClientRequest, signal: AbortSignal): Caller {
    const cwd = decode(request.cwd);
    const command = request.type === "command" ? request : undefined;
    const argv = command?.argv ?? [];
    return {
      argv: argv.map(decode),
      rawArgv: argv,
      isUtf8: [request.cwd, ...argv].every((text) => typeof text === "string" || isUtf8(text)),
      cwd,
      env: environmentOf(request.env, cwd),
      parent: decode(command?.parent ?? ""),
      umask: request.umask,
      stdoutIsTerminal: command?.stdoutIsTerminal ?? false,
      stderrIsTerminal: command?.stderrIsTerminal ?? false,
      onProgress: command ? undefined : (progress) => this.send({ type: "progress", ...progress }),
      signal,
      write: (fd, data) => this.write(fd, data),
      read: async () => (await this.ask({ type: "read" }, "input", signal)).data,
      run: (argv) => this.ask({ type: "run", argv }, "ran", signal),
      removeAtExit: (path) => this.send({ type: "scratch", path }),
      takeTokens: async (readPath, writePath, count) =>
        (await this.ask({ type: "takeTokens", readPath, writePath, count }, "tokens", signal)).count,
      returnTokens: () => this.send({ type: "returnTokens" }),
    };
  }
}
