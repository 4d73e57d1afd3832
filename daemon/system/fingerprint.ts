import * as fs from "node:fs";
import { addon } from "./addon.js";
import { getOrCreate } from "./collections.js";
import { statIfAny } from "./files.js";

/** What `stat` said of a file when it was read. */
export interface Fingerprint {
  readonly path: string;
  readonly state: string;
  /** Whether an equal `state` later on proves equal bytes. */
  readonly isTrusted: boolean;
}

// Two writes within one tick of the file system's clock leave the same times, so a young file may
// change unnoticed. A file server has its own clock, which gets a wide margin.
export const LOCAL_SETTLING_MS = 2_000;
const NETWORK_SETTLING_MS = 10 * 60_000;

// By statfs type. Any other file system, FUSE for one, may not keep change times at all.
const LOCAL = {
  ext: 0xef53,
  xfs: 0x58465342,
  btrfs: 0x9123683e,
  tmpfs: 0x01021994,
  zfs: 0x2fc12fc1,
  f2fs: 0xf2f52010,
  overlay: 0x794c7630,
  squashfs: 0x73717368,
  bcachefs: 0xca451a4e,
};
const NETWORK = { nfs: 0x6969, lustre: 0x0bd00bd0, gpfs: 0x47504653, ceph: 0x00c36400, beegfs: 0x19830326 };

const STAT_FIELD_COUNT = 7;

const settlingByDevice = new Map<number, number>();

function settlingTime(path: string, status: fs.Stats): number {
  return getOrCreate(settlingByDevice, status.dev, () => {
    const type = fs.statfsSync(path).type >>> 0;
    if (Object.values(LOCAL).includes(type)) return LOCAL_SETTLING_MS;
    return Object.values(NETWORK).includes(type) ? NETWORK_SETTLING_MS : Number.POSITIVE_INFINITY;
  });
}

/** Nothing for a path that does not exist. */
export function isOnLocalDisk(path: string): boolean | undefined {
  const status = statIfAny(path);
  return status && settlingTime(path, status) === LOCAL_SETTLING_MS;
}

function stateOf(status: Pick<fs.Stats, "dev" | "ino" | "size" | "mtimeMs" | "ctimeMs"> | undefined): string {
  return status ? `${status.dev}:${status.ino}:${status.size}:${status.mtimeMs}:${status.ctimeMs}` : "absent";
}

/** Take it before reading the file, so that a write during the read shows as a change. */
export function fingerprintOf(path: string, status: fs.Stats | undefined = statIfAny(path)): Fingerprint {
  const isTrusted = !status || Date.now() - status.ctimeMs > settlingTime(path, status);
  return { path, state: stateOf(status), isTrusted };
}

/** A network file system answers `stat` from memory, but asks the server on `open`. */
export function currentState(path: string): string {
  const status = statIfAny(path);
  if (!status?.isFile() || settlingTime(path, status) !== NETWORK_SETTLING_MS) return stateOf(status);
  try {
    const fd = fs.openSync(path, "r");
    const fresh = fs.fstatSync(fd);
    fs.closeSync(fd);
    return stateOf(fresh);
  } catch {
    return stateOf(undefined);
  }
}

export function isUnchanged(fingerprint: Fingerprint): boolean {
  return currentState(fingerprint.path) === fingerprint.state;
}

/** Those that no longer hold. A link may have thousands, so one call on several threads clears most of them. */
export function findChanged(fingerprints: readonly Fingerprint[]): Set<Fingerprint> {
  const fields = addon.statAll(fingerprints.map(({ path }) => path));
  const isCleared = ({ state }: Fingerprint, index: number): boolean => {
    const field = (column: number): number => fields[STAT_FIELD_COUNT * index + column] ?? 0;
    const timeAt = (column: number): number => field(column) * 1e3 + field(column + 1) / 1e6;
    const status = { dev: field(0), ino: field(1), size: field(2), mtimeMs: timeAt(3), ctimeMs: timeAt(5) };
    return settlingByDevice.get(status.dev) === LOCAL_SETTLING_MS && stateOf(status) === state;
  };
  return new Set(
    fingerprints.filter((fingerprint, index) => !isCleared(fingerprint, index) && !isUnchanged(fingerprint)),
  );
}
