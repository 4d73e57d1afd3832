/** The workers of one link: starts them, replaces those that are lost, and tells the user of trouble. */

import type { Workshop } from "../device/workshop.js";
import { describeError } from "../system/errors.js";
import { log } from "../system/log.js";
import { findTool } from "../toolchain/toolchain.js";
import type { Placement } from "./placement.js";
import { type Loss, Worker } from "./worker.js";

interface Seat {
  readonly args: readonly string[];
  worker: Worker | undefined;
  lives: number;
}

const LIVES = 3;

const NOTICES: Readonly<Record<Loss["kind"], (node: string) => string>> = {
  unstarted: () => "going on without a Slurm worker that did not start",
  refused: (node) => `refused the Slurm node ${node}`,
  lost: (node) => `redoing the work of a Slurm worker on ${node}`,
};

export class Crew {
  private readonly seats: Seat[];
  private readonly told = new Set<Loss["kind"]>();

  constructor(
    private readonly placement: Placement,
    private readonly shop: Workshop,
    private readonly onChange: () => void,
  ) {
    this.seats = placement.seats.map((args) => ({ args, worker: undefined, lives: LIVES }));
  }

  get workers(): Worker[] {
    return this.seats.flatMap(({ worker }) => worker ?? []);
  }

  /** Starts up to `count` more workers. */
  grow(count: number): void {
    const vacant = this.seats.filter(({ worker, lives }) => !worker && lives > 0);
    for (const seat of vacant.slice(0, Math.max(0, count))) this.fill(seat);
  }

  dismiss(isUnwanted: (worker: Worker) => boolean): void {
    for (const seat of this.seats) {
      if (!seat.worker || !isUnwanted(seat.worker)) continue;
      seat.worker.dismiss();
      seat.worker = undefined;
    }
  }

  private fill(seat: Seat): void {
    try {
      const argv = [findTool("srun", undefined, this.shop), ...seat.args];
      this.shop.echo(argv);
      const events = { onReady: this.onChange, onLoss: (loss: Loss) => this.vacate(seat, loss) };
      seat.worker = new Worker(argv, { cwd: this.shop.cwd, env: this.placement.env }, events);
    } catch (error) {
      this.vacate(seat, { kind: "unstarted", reason: describeError(error) });
    }
  }

  private vacate(seat: Seat, { kind, reason }: Loss): void {
    const notice = `${NOTICES[kind](seat.worker?.node ?? "")}: ${reason}`;
    log(notice);
    if (!this.told.has(kind)) this.shop.warn(notice);
    this.told.add(kind);
    seat.worker = undefined;
    seat.lives = kind === "lost" ? seat.lives - 1 : 0;
    this.onChange();
  }
}
