import type { Agent, IncomingMessage } from "node:http";
import { totalSize } from "../system/bytes.js";
import { errorCode } from "../system/errors.js";
import { type Address, pathOf } from "./address.js";
import { Turns } from "./turns.js";

export interface Exchange {
  readonly key: string;
  /** Makes it a PUT. */
  readonly body?: readonly Uint8Array[];
  readonly signal: AbortSignal;
  /** Told the size of each piece of the answer as it comes. */
  readonly onBytes?: (count: number) => void;
}

export interface Answer {
  readonly status: number;
  /** Empty unless a GET succeeded. */
  readonly body: Buffer;
}

const SPARE_CONNECTION_LIFE_MS = 30_000;

/** A few kept connections to one server. It follows no redirect, which could lead the credentials elsewhere. */
export class Connections {
  private readonly http: typeof import("node:http") | typeof import("node:https");
  private readonly agent: Agent;
  private readonly turns: Turns;

  constructor(
    private readonly address: Address,
    count: number,
  ) {
    this.turns = new Turns(count);
    // Loaded late, so that a link with no shared cache does not wait for them.
    this.http = process.getBuiltinModule(address.origin.startsWith("https") ? "node:https" : "node:http");
    const { authorities } = address;
    this.agent = new this.http.Agent({
      keepAlive: true,
      timeout: SPARE_CONNECTION_LIFE_MS,
      ...(authorities && { ca: [...process.getBuiltinModule("node:tls").rootCertificates, authorities] }),
    });
  }

  /** Requests wait here and not in the agent, which would open a connection even for one that was cancelled. */
  exchange(exchange: Exchange): Promise<Answer> {
    return this.turns.run(exchange.signal, () => this.send(exchange));
  }

  private send(exchange: Exchange): Promise<Answer> {
    const { key, body, signal, onBytes } = exchange;
    const { origin, authorization } = this.address;
    const headers = {
      ...(authorization && { authorization }),
      ...(body && {
        "content-type": "application/octet-stream",
        "content-length": totalSize(body),
      }),
    };
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const options = { method: body ? "PUT" : "GET", path: pathOf(this.address, key), headers, agent: this.agent };
      let isAnswered = false;
      const request = this.http.request(origin, options, (response: IncomingMessage) => {
        isAnswered = true;
        const status = response.statusCode ?? 0;
        const chunks: Buffer[] = [];
        response.on("error", () => reject(signal.reason ?? new Error("an answer was cut short")));
        response.on("end", () => resolve({ status, body: Buffer.concat(chunks) }));
        response.on("data", (chunk: Buffer) => {
          if (status !== 200 || body) return;
          chunks.push(chunk);
          onBytes?.(chunk.length);
        });
      });
      const cancel = (): unknown => request.destroy();
      signal.addEventListener("abort", cancel);
      request.on("close", () => signal.removeEventListener("abort", cancel));
      request.on("error", (error) => {
        // A server may close a kept connection just as we use it.
        const isStale = request.reusedSocket && !isAnswered && /^(ECONNRESET|EPIPE)$/.test(errorCode(error) ?? "");
        if (isStale) resolve(this.send(exchange));
        else reject(signal.reason ?? error);
      });
      for (const piece of body ?? []) request.write(piece);
      request.end();
    });
  }
}
