/** What differs between the LLVM releases that offlink links for. */
export interface Release {
  /** Whether all offload kinds share one section of 56-byte entries, or each has its own of 32-byte ones. */
  readonly hasUnifiedEntries: boolean;
  readonly hipKindCode: 3 | 4;
  readonly offloadBinaryVersion: 1 | 2;
  readonly compressedBundleVersion: 2 | 3;
  readonly bundleHostId: string;
  /** The stock wrapper runs LTO itself and has options of its own for it, where later ones leave both to clang. */
  readonly hasLtoInWrapper: boolean;
}

const LLVM_19: Release = {
  hasUnifiedEntries: false,
  hipKindCode: 3,
  offloadBinaryVersion: 1,
  compressedBundleVersion: 2,
  bundleHostId: "host-x86_64-unknown-linux",
  hasLtoInWrapper: true,
};

const LLVM_22: Release = {
  hasUnifiedEntries: true,
  hipKindCode: 4,
  offloadBinaryVersion: 1,
  compressedBundleVersion: 3,
  bundleHostId: "host-x86_64-unknown-linux-gnu",
  hasLtoInWrapper: false,
};

export const RELEASES: ReadonlyMap<number, Release> = new Map([
  [19, LLVM_19],
  [22, LLVM_22],
]);
