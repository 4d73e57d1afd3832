/** One job step as its link sees it: an srun process, and the orders that are out with it. */

import { closeSync } from "node:fs";
import { Socket } from "node:net";
import type { Execution } from "../partition/executor.js";
import { addon } from "../system/addon.js";
import { describeError } from "../system/errors.js";
import { installation } from "../system/installation.js";
import { type Child, describeFailure, readCaptured, type Surroundings, startChild } from "../system/processes.js";
import { HEARTBEAT_MS, lineOf, type Order, readMessages, type WorkerMessage } from "./messages.js";

export interface Loss {
  /** Only a worker that was `lost` is worth starting again. */
  readonly kind: "unstarted" | "refused" | "lost";
  readonly reason: string;
}

export interface WorkerEvents {
  onReady(): void;
  onLoss(loss: Loss): void;
}

/** A node that hangs, or whose job is suspended, gives no other sign. */
const MAX_SILENT_BEATS = 15;
const SIGNAL_INTERVAL_MS = 1_000;
const MAX_SIGNALS = 10;

const departures = new Set<Promise<unknown>>();

/** For a process that is about to end: a killed srun would leave its job in the queue. */
export async function awaitDepartures(): Promise<void> {
  await Promise.all(departures);
}

export class Worker {
  node = "";
  /** 0 until it is ready, and again once it is dismissed. */
  cores = 0;

  private readonly orders = new Map<number, (execution: Execution | undefined) => void>();
  private readonly srun: Child;
  private readonly socket: Socket;
  private readonly watchdog = setInterval(() => this.checkPulse(), HEARTBEAT_MS);
  private silentBeats = 0;
  private orderCount = 0;
  private isDismissed = false;

  constructor(
    argv: readonly string[],
    surroundings: Omit<Surroundings, "signal">,
    private readonly events: WorkerEvents,
  ) {
    const [ours, theirs] = addon.socketPair();
    const errors = addon.memoryFile();
    this.socket = new Socket({ fd: ours });
    try {
      this.srun = startChild(argv, surroundings, [theirs, theirs, errors]);
    } catch (error) {
      clearInterval(this.watchdog);
      this.socket.destroy();
      closeSync(errors);
      throw error;
    } finally {
      closeSync(theirs);
    }
    // How srun ended says more.
    this.socket.on("error", () => {});
    this.socket.on("data", () => {
      this.silentBeats = 0;
    });
    readMessages<WorkerMessage>(this.socket, (message) => this.receive(message)).catch((error) => {
      if (!this.socket.errored) this.lose("lost", `it sent a damaged message: ${describeError(error)}`);
    });
    this.srun.ended.then((termination) => {
      const lines = readCaptured(errors).split("\n");
      closeSync(errors);
      const complaint = lines.findLast((line) => /error|option/i.test(line) && !/^Try /.test(line));
      this.lose(this.node ? "lost" : "unstarted", complaint ?? `srun ${describeFailure(termination)}`);
      this.socket.destroy();
    });
  }

  /** Nothing if the worker is lost first. */
  run(order: Omit<Order, "id">): Promise<Execution | undefined> {
    return new Promise((resolve) => {
      if (this.isDismissed) return resolve(undefined);
      const id = this.orderCount++;
      this.orders.set(id, resolve);
      this.socket.write(lineOf({ ...order, id }));
    });
  }

  /** A running worker ends with its input, and Slurm then records success. One in the queue needs a signal. */
  dismiss(): void {
    if (this.isDismissed) return;
    this.isDismissed = true;
    this.cores = 0;
    clearInterval(this.watchdog);
    for (const resolve of this.orders.values()) resolve(undefined);
    this.orders.clear();
    this.socket.end();

    // srun can miss a signal that comes while it submits the job.
    let count = 0;
    const insist = (): unknown => (count++ < MAX_SIGNALS ? this.srun.terminate() : this.srun.kill());
    if (!this.node) insist();
    const timer = setInterval(insist, SIGNAL_INTERVAL_MS);
    const departure = this.srun.ended.then(() => {
      clearInterval(timer);
      departures.delete(departure);
    });
    departures.add(departure);
  }

  private receive(message: WorkerMessage): void {
    if (this.isDismissed || message.type === "alive") return;
    if (message.type === "ready") {
      this.node = message.node;
      this.cores = message.cores;
      if (message.buildId === installation.buildId) this.events.onReady();
      else this.lose("refused", "it has another build of offlink");
    } else if (message.type === "done") {
      this.orders.get(message.id)?.({ compiled: message.compiled, durationMs: message.durationMs, node: this.node });
      this.orders.delete(message.id);
    } else {
      // After a failure too, as a node with a full disk would otherwise fail its way through the whole queue.
      this.lose(message.type === "refused" ? "refused" : "lost", message.reason);
    }
  }

  private checkPulse(): void {
    if (this.node && ++this.silentBeats > MAX_SILENT_BEATS) this.lose("lost", "it stopped answering");
  }

  private lose(kind: Loss["kind"], reason: string): void {
    if (this.isDismissed) return;
    this.dismiss();
    this.events.onLoss({ kind, reason });
  }
}
