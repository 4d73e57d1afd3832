/**
 * Some names change when their code does not: an OpenMP kernel's holds its file's inode and its
 * line. Partitions are keyed and compiled with placeholders, and get the real names afterwards.
 */

const OPENMP_FILE = /(?<=__omp_offloading)_[0-9a-f]+_[0-9a-f]+(?=_)|_[0-9a-f]+(?=_decl_tgt_ref_ptr)/g;
const OPENMP_LINE = /(?<=__omp_offloading_.*)_l\d+(_\d+)?/g;
/** A hash of the source file's path and flags, which tells static kernels and variables apart. */
export const UNIT_ID = /(?<=^__hip_cuid_|\.static\.|\.intern\.|__static__|__intern__)[0-9a-f]+/g;
/** Quick to search for, and found wherever one is. */
export const UNIT_ID_MARK = "__hip_cuid_|\\.static\\.|\\.intern\\.|__static__|__intern__";
const UNSTABLE = new RegExp(`${OPENMP_FILE.source}|${UNIT_ID.source}`);
const PLACEHOLDER = /__offlink_(\d+)_/g;

/**
 * LLVM numbers locals of one name in the order in which they come, for NVIDIA with no dot between,
 * and names those that have none after a hash of their module.
 */
const SERIAL_NUMBER = /(?<=^anon)\.[0-9a-f]{32}.*|(\.\d+)+$|(?<=^(\.|__?omp_(?!offloading)|__const\.).*\D)\d+$/;

export function withoutSerialNumber(name: string): string {
  return name.replace(SERIAL_NUMBER, "");
}

export function isUnstable(name: string): boolean {
  return UNSTABLE.test(name);
}

export function stablePartOf(name: string): string {
  const base = withoutSerialNumber(name);
  return isUnstable(base) ? base.replace(OPENMP_LINE, "").replace(OPENMP_FILE, "").replace(UNIT_ID, "") : base;
}

export function placeholder(index: number): string {
  return `__offlink_${index}_`;
}

/** Back ends make names of their own from a symbol's, such as `NAME.kd`, so `text` is searched. */
export function withRealNames(text: string, realNames: readonly string[]): string {
  return text.replace(PLACEHOLDER, (match, index: string) => realNames[Number(index)] ?? match);
}

/** For a local that other partitions must see. Legal in PTX, and unique even for one source compiled twice. */
export function promotedName(name: string, input: number, entity: number): string {
  return /^[a-zA-Z_]\w*$/.test(name)
    ? `${name}$offlink${input}`
    : `_${name.replace(/\W/g, "_")}$offlink${input}$${entity}`;
}
