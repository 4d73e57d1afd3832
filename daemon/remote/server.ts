/** What a process knows of one cache server across links: whether it is in trouble, and what is on its way there. */

import { setMaxListeners } from "node:events";
import { entryHeader } from "../cache/entry.js";
import { getOrCreate } from "../system/collections.js";
import { describeError } from "../system/errors.js";
import { log } from "../system/log.js";
import type { Address } from "./address.js";
import { Connections } from "./http.js";

export const MAX_ENTRY_SIZE = 1 << 30;

const READ_CONNECTIONS = 32;
const WRITE_CONNECTIONS = 8;
/** A server that has failed is left alone for this long, so that not every link of a build waits for it. */
const PAUSE_MS = 60_000;
/** Uploads are dropped when none has finished in this time, plus the time for their size at the slowest rate. */
const UPLOAD_PATIENCE_MS = 20_000;
const SLOWEST_BYTES_PER_MS = 1_000;

export function newCancellation(): AbortController {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  return controller;
}

export function statusError(status: number): Error {
  const hint = status === 401 || status === 403 ? "; check the credentials" : "";
  return new Error(`it answered with status ${status}${hint}`);
}

export class RemoteServer {
  readonly reads: Connections;
  private readonly writes: Connections;
  private readonly uploads = new Set<Promise<void>>();
  private uploading = newCancellation();
  private uploadTimer: NodeJS.Timeout | undefined;
  private unsentBytes = 0;
  private readonly pausedUntil = { read: 0, write: 0 };
  /** Why uploads failed, if no user has been told yet. */
  private news: string | undefined;

  constructor(readonly address: Address) {
    this.reads = new Connections(address, READ_CONNECTIONS);
    this.writes = new Connections(address, WRITE_CONNECTIONS);
  }

  get isPaused(): boolean {
    return Date.now() < this.pausedUntil.read;
  }

  /** Returns what to tell the user. */
  pause(cause: unknown): string {
    this.pausedUntil.read = this.pausedUntil.write = Date.now() + PAUSE_MS;
    const notice = `going on without the shared cache at ${this.address.origin}: ${describeError(cause)}`;
    log(notice);
    return notice;
  }

  takeNews(): string | undefined {
    const { news } = this;
    this.news = undefined;
    return news;
  }

  /** Returns at once. */
  upload(key: string, payload: Uint8Array): void {
    if (Date.now() < this.pausedUntil.write) return;
    if (this.unsentBytes + payload.length > MAX_ENTRY_SIZE) {
      this.news ??= `some results did not go to the shared cache at ${this.address.origin}: over ${MAX_ENTRY_SIZE >> 30} GB would be waiting`;
      return;
    }
    this.unsentBytes += payload.length;
    const { signal } = this.uploading;
    const upload = this.writes
      .exchange({ key, body: [entryHeader(key, payload), payload], signal })
      .then(({ status }) => {
        if (status < 200 || status > 299) throw statusError(status);
      })
      .catch((error) => (signal.aborted ? undefined : this.dropUploads(error)))
      .finally(() => {
        this.unsentBytes -= payload.length;
        this.uploads.delete(upload);
        this.watchUploads();
      });
    if (this.uploads.add(upload).size === 1) this.watchUploads();
  }

  async finishUploads(boundMs: number): Promise<void> {
    const giveUp = (): void => this.dropUploads(new Error(`it had not taken them all after ${boundMs / 1000} s`));
    const timer = setTimeout(giveUp, boundMs);
    await Promise.all(this.uploads);
    clearTimeout(timer);
  }

  private watchUploads(): void {
    clearTimeout(this.uploadTimer);
    if (this.uploads.size === 0) return;
    const patience = UPLOAD_PATIENCE_MS + this.unsentBytes / SLOWEST_BYTES_PER_MS;
    this.uploadTimer = setTimeout(() => this.dropUploads(new Error("it is too slow")), patience);
  }

  private dropUploads(cause: unknown): void {
    const notice = `cannot store results in the shared cache at ${this.address.origin}: ${describeError(cause)}`;
    log(notice);
    // If look-ups have failed too, the user knows.
    if (!this.isPaused) this.news = notice;
    this.pausedUntil.write = Date.now() + PAUSE_MS;
    this.uploading.abort();
    this.uploading = newCancellation();
  }
}

/** By all of the address, so that one user's wrong password does not pause a link that has the right one. */
const servers = new Map<string, RemoteServer>();

export function serverAt(address: Address): RemoteServer {
  return getOrCreate(servers, JSON.stringify(address), () => new RemoteServer(address));
}

/** For a process that is about to end. Returns the warnings that nobody has seen yet. */
export async function finishUploads(boundMs: number): Promise<string[]> {
  await Promise.all([...servers.values()].map((server) => server.finishUploads(boundMs)));
  return [...servers.values()].flatMap((server) => server.takeNews() ?? []);
}
