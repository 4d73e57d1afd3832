/** The library: `import { connect } from "offlink"`. docs/library.md describes it. */

import { spawn } from "node:child_process";
import { constants } from "node:os";
import { resolve } from "node:path";
import type { Channel, Listener } from "./channel.js";
import { type Endpoint, findEndpoint, openChannel, type Place } from "./endpoint.js";
import type { CheckParams, ExtractParams, ImagesParams, LinkOutcome, Method, Methods, Status } from "./methods.js";
import { type CallRequest, PROTOCOL_VERSION, type Progress, type RanReply } from "./protocol.js";
import type { LinkReport } from "./report.js";
import type { CheckResult, ExtractResult, ImagesResult } from "./results.js";

export type { CheckParams, ExtractParams, ImagesParams, LinkOutcome, Status, WatchStatus } from "./methods.js";
export type { Progress } from "./protocol.js";
export type * from "./report.js";
export type * from "./results.js";

/** The defaults are this process's own. The variables choose the daemon, and are what tools get. */
export type ConnectOptions = Partial<Place>;

export interface CallOptions {
  /** In place of the client's. */
  readonly cwd?: string | undefined;
  /** Stops the work, and rejects the call with the signal's reason. */
  readonly signal?: AbortSignal | undefined;
}

export interface LinkOptions extends CallOptions {
  readonly onProgress?: ((progress: Progress) => void) | undefined;
}

export interface LinkResult extends LinkOutcome {
  /** Of offlink and the host linker together. */
  readonly stdout: string;
  readonly stderr: string;
}

/** A call that could not be done. A link that fails is a result, with a status other than 0. */
export class OfflinkError extends Error {
  override readonly name = "OfflinkError";
}

/** The others run no tool and write no file, and are quicker without the variables. */
const NEEDS_CONTEXT: ReadonlySet<Method> = new Set(["link", "check", "extract"]);

function runProgram(
  [program = "", ...args]: string[],
  place: Place,
  listener: Listener,
  signal: AbortSignal,
): Promise<RanReply> {
  return new Promise((done) => {
    const child = spawn(program, args, { ...place, signal, stdio: ["ignore", "pipe", "pipe"] });
    let error = "";
    child.stdout.on("data", (data) => listener.write?.(1, data));
    child.stderr.on("data", (data) => listener.write?.(2, data));
    child.on("error", ({ message }) => {
      error = message;
    });
    child.on("close", (status, killer) =>
      done({ type: "ran", status: Math.max(0, status ?? 0), signal: killer ? constants.signals[killer] : 0, error }),
    );
  });
}

/** Calls may overlap, and each gets a connection of its own. */
class Client {
  private readonly channels = new Set<Channel>();
  private readonly spare: Channel[] = [];
  private readonly closing = new AbortController();

  constructor(
    private readonly place: Place,
    private endpoint: Endpoint,
  ) {}

  /** `args` are clang-linker-wrapper's. The host linker runs as a child of this process. */
  async link(args: readonly string[], { cwd, signal, onProgress }: LinkOptions = {}): Promise<LinkResult> {
    const output = { 1: [] as Buffer[], 2: [] as Buffer[] };
    const ending = AbortSignal.any([this.closing.signal, ...(signal ? [signal] : [])]);
    const listener: Listener = {
      signal,
      onProgress,
      write: (fd, data) => output[fd].push(Buffer.from(data)),
      run: (argv) => runProgram(argv, { env: this.place.env, cwd: this.folderOf(cwd) }, listener, ending),
    };
    const outcome = await this.call("link", { args }, { cwd, signal }, listener);
    return { ...outcome, stdout: Buffer.concat(output[1]).toString(), stderr: Buffer.concat(output[2]).toString() };
  }

  images(paths: readonly string[], options: Omit<ImagesParams, "paths"> & CallOptions = {}): Promise<ImagesResult> {
    return this.call("images", { ...options, paths }, options);
  }

  check(paths: readonly string[], options: Omit<CheckParams, "paths"> & CallOptions = {}): Promise<CheckResult> {
    return this.call("check", { ...options, paths }, options);
  }

  extract(file: string, options: Omit<ExtractParams, "file"> & CallOptions = {}): Promise<ExtractResult> {
    return this.call("extract", { ...options, file }, options);
  }

  /** Of the last link of `output`, or of the last link of all. Null if none is on record. */
  explain(output?: string, options: CallOptions = {}): Promise<LinkReport | null> {
    return this.call("explain", { output }, options);
  }

  status(options: CallOptions = {}): Promise<Status> {
    return this.call("status", {}, options);
  }

  /** Cancels the calls that are under way. The daemon stays. */
  close(): void {
    this.closing.abort(new OfflinkError("the client is closed"));
    for (const channel of this.channels) channel.close();
  }

  private folderOf(cwd: string | undefined): string {
    return cwd === undefined ? this.place.cwd : resolve(this.place.cwd, cwd);
  }

  private async call<M extends Method>(
    method: M,
    params: Methods[M]["params"],
    { cwd, signal }: CallOptions,
    listener: Listener = { signal },
  ): Promise<Methods[M]["result"]> {
    const needsContext = NEEDS_CONTEXT.has(method);
    const variables = needsContext ? Object.entries(this.place.env) : [];
    const request: CallRequest = {
      type: "call",
      protocol: PROTOCOL_VERSION,
      method,
      params: Object.fromEntries(Object.entries(params).filter(([name]) => name !== "cwd" && name !== "signal")),
      cwd: this.folderOf(cwd),
      env: variables.flatMap(([name, value]) => (value === undefined ? [] : `${name}=${value}`)),
      umask: needsContext ? process.umask() : 0o022,
    };
    // Every method can be repeated, so a lost daemon costs only time.
    const ways = [
      () => this.spare.pop() ?? this.open(this.endpoint),
      async () => {
        this.endpoint = await findEndpoint(this.place);
        return this.open(this.endpoint);
      },
      () => this.open({ ...this.endpoint, socket: null }),
    ];
    for (const way of ways) {
      this.throwIfCancelled(signal);
      const channel = await way();
      if (this.closing.signal.aborted || signal?.aborted) channel.close();
      const answer = await channel.call(request, listener);
      if (!answer) continue;
      this.spare.push(channel);
      if (answer.type === "error") throw new OfflinkError(answer.message);
      return answer.value as Methods[M]["result"];
    }
    this.throwIfCancelled(signal);
    throw new OfflinkError("neither the daemon nor a child process gave an answer");
  }

  private throwIfCancelled(signal: AbortSignal | undefined): void {
    signal?.throwIfAborted();
    this.closing.signal.throwIfAborted();
  }

  private open(endpoint: Endpoint): Channel {
    const channel = openChannel(endpoint, this.place);
    this.channels.add(channel);
    channel.closed.then(() => {
      this.channels.delete(channel);
      if (this.spare.includes(channel)) this.spare.splice(this.spare.indexOf(channel), 1);
    });
    return channel;
  }
}

export type { Client };

/** Starts the daemon if none runs. Where none can, child processes do the work. */
export async function connect({ cwd = ".", env = process.env }: ConnectOptions = {}): Promise<Client> {
  const place = { cwd: resolve(cwd), env };
  return new Client(place, await findEndpoint(place));
}
