/** The folders of `offlink watch`, whose objects are scanned before any link asks for them. */

import type { Stats } from "node:fs";
import { basename } from "node:path";
import type { FSWatcher } from "chokidar";
import type { WatchStatus } from "../../client/methods.js";
import { scannedFiles } from "../inputs/scan.js";
import { statIfAny } from "../system/files.js";
import { LOCAL_SETTLING_MS } from "../system/fingerprint.js";
import { watchPaths } from "./watch-paths.js";

const LINKER_INPUT = /\.(o|obj|a|so(\.\d+)*)$/;
/** A scan of a younger file would not be trusted, and so not be used. */
const SCAN_DELAY_MS = LOCAL_SETTLING_MS + 100;

class WatchedFolder {
  readonly scanned = new Set<string>();
  readonly watcher: Promise<FSWatcher>;
  private readonly timers = new Map<string, NodeJS.Timeout>();
  private scanning: Promise<unknown> = Promise.resolve();

  constructor(root: string) {
    const ignored = (path: string, status?: Stats): boolean =>
      path !== root && (basename(path) === ".git" || (status?.isFile() === true && !LINKER_INPUT.test(path)));
    this.watcher = watchPaths([root], { ignored, followSymlinks: false }, (path, event) => {
      clearTimeout(this.timers.get(path));
      this.timers.delete(path);
      this.scanned.delete(path);
      if ((event !== "add" && event !== "change") || !LINKER_INPUT.test(path)) return;
      const age = Date.now() - (statIfAny(path)?.ctimeMs ?? 0);
      this.timers.set(
        path,
        setTimeout(() => this.scan(path), Math.min(SCAN_DELAY_MS, Math.max(0, SCAN_DELAY_MS - age))),
      );
    });
  }

  async close(): Promise<void> {
    await (await this.watcher).close();
    for (const timer of this.timers.values()) clearTimeout(timer);
  }

  /** One at a time, which leaves the pool's other threads to the links. A link reports what cannot be read. */
  private scan(path: string): void {
    this.timers.delete(path);
    this.scanning = this.scanning
      .then(() => scannedFiles.getAll([path]))
      .then(() => statIfAny(path) && this.scanned.add(path))
      .catch(() => {});
  }
}

export class WatchedFolders {
  private readonly folders = new Map<string, WatchedFolder>();

  get status(): WatchStatus["folders"] {
    return [...this.folders].map(([path, { scanned }]) => ({ path, scannedFiles: scanned.size }));
  }

  /** A folder that has been removed does not count. */
  get isAnyWatched(): boolean {
    return [...this.folders.keys()].some((path) => statIfAny(path));
  }

  async add(path: string): Promise<void> {
    const folder = this.folders.get(path) ?? new WatchedFolder(path);
    this.folders.set(path, folder);
    await folder.watcher;
  }

  /** False if it was not watched. */
  async remove(path: string): Promise<boolean> {
    const folder = this.folders.get(path);
    this.folders.delete(path);
    await folder?.close();
    return folder !== undefined;
  }
}
