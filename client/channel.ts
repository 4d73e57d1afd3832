import { rmSync } from "node:fs";
import type { Socket } from "node:net";
import { encodeFrame, FrameDecoder } from "./framing.js";
import type { Answer, CallRequest, ClientReply, DaemonMessage, Progress, RanReply } from "./protocol.js";

/** What the daemon may ask of a client during a call. */
export interface Listener {
  readonly signal?: AbortSignal | undefined;
  onProgress?(progress: Progress): void;
  write?(fd: 1 | 2, data: string | Uint8Array): void;
  run?(argv: string[]): Promise<RanReply>;
}

const MAX_FRAME_SIZE = 2 ** 31;
/** The daemon speaks every few seconds while it works, so a longer silence means that it is stuck. */
const LONGEST_SILENCE_MS = 20_000;

/** One connection, which carries one call at a time. Between calls it does not keep the process alive. */
export class Channel {
  readonly closed: Promise<unknown>;
  private readonly decoder = new FrameDecoder(MAX_FRAME_SIZE);
  private onMessage: ((message: DaemonMessage | undefined) => void) | undefined;

  constructor(private readonly socket: Socket) {
    socket.on("data", (chunk) => {
      for (const message of this.decoder.push(chunk)) this.onMessage?.(message as DaemonMessage);
    });
    // A close follows every error.
    socket.on("error", () => {});
    this.closed = new Promise((resolve) => socket.on("close", resolve));
    this.closed.then(() => this.onMessage?.(undefined));
    // Not at once: this process may be the one that stood still, with the daemon's words waiting.
    socket.on("timeout", () => {
      const { bytesRead } = socket;
      setImmediate(() => socket.bytesRead === bytesRead && this.close());
    });
    socket.setTimeout(LONGEST_SILENCE_MS).unref();
  }

  /** Closing is also how a call is cancelled. */
  close(): void {
    this.socket.destroy();
  }

  /** Nothing if the connection is lost or the call is cancelled. */
  async call(request: CallRequest, listener: Listener): Promise<Answer | undefined> {
    const close = (): void => this.close();
    const scratchFolders: string[] = [];
    let program: Promise<void> | undefined;
    listener.signal?.addEventListener("abort", close);
    this.socket.ref();
    try {
      return await new Promise<Answer | undefined>((resolve, reject) => {
        const receive = (message: DaemonMessage | undefined): void => {
          if (!message || message.type === "result" || message.type === "error") resolve(message);
          else if (message.type === "progress")
            listener.onProgress?.({ finished: message.finished, total: message.total });
          else if (message.type === "write") listener.write?.(message.fd, message.data);
          else if (message.type === "run") program = listener.run?.(message.argv).then((ran) => this.send(ran));
          else if (message.type === "scratch") scratchFolders.push(message.path);
          else if (message.type === "takeTokens") this.send({ type: "tokens", count: 0 });
        };
        this.onMessage = (message) => {
          try {
            receive(message);
          } catch (error) {
            this.close();
            reject(error);
          }
        };
        if (this.socket.destroyed) resolve(undefined);
        else this.send(request);
      });
    } finally {
      this.onMessage = undefined;
      this.socket.unref();
      listener.signal?.removeEventListener("abort", close);
      // A second try must not start its linker while this one still writes the output.
      await program;
      for (const folder of scratchFolders) rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
    }
  }

  private send(message: CallRequest | ClientReply): void {
    this.socket.write(encodeFrame(message));
  }
}
