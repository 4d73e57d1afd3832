/** What differs between the LLVM releases that offlink links for. */
export interface Release {
  /** Whether all offload kinds share one section of entries, or each has its own. */
  readonly hasUnifiedEntries: boolean;
  /** Whether an entry has 56 bytes, with a kind and a second address, or 32. */
  readonly hasWideEntries: boolean;
  readonly hipKindCode: 3 | 4;
  readonly offloadBinaryVersion: 1 | 2;
  readonly compressedBundleVersion: 2 | 3;
  /** As the bundler pads it out. */
  readonly bundleHostId: string;
  /** The stock wrapper runs LTO itself, where later ones leave it to the device linker. */
  readonly hasLtoInWrapper: boolean;
  /** The driver sends `--opt-level`, `--device-debug` and `--ptxas-arg`, where later ones relay clang's own flags. */
  readonly hasOptLevelOption: boolean;
}

const LLVM_19: Release = {
  hasUnifiedEntries: false,
  hasWideEntries: false,
  hipKindCode: 3,
  offloadBinaryVersion: 1,
  compressedBundleVersion: 2,
  bundleHostId: "host-x86_64-unknown-linux--",
  hasLtoInWrapper: true,
  hasOptLevelOption: true,
};
const LLVM_20: Release = {
  ...LLVM_19,
  hasWideEntries: true,
  bundleHostId: "host-x86_64-unknown-linux-gnu-",
  hasLtoInWrapper: false,
};
const LLVM_21: Release = { ...LLVM_20, hasUnifiedEntries: true, hipKindCode: 4, hasOptLevelOption: false };
const LLVM_22: Release = { ...LLVM_21, compressedBundleVersion: 3 };
const LLVM_23: Release = { ...LLVM_22, offloadBinaryVersion: 2 };

export const RELEASES: ReadonlyMap<number, Release> = new Map([
  [19, LLVM_19],
  [20, LLVM_20],
  [21, LLVM_21],
  [22, LLVM_22],
  [23, LLVM_23],
]);
