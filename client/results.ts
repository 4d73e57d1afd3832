/** What `images`, `check` and `extract` answer. `--json` prints these, and docs/images.md describes them. */

export type OffloadKind = "openmp" | "cuda" | "hip" | "sycl";

/** `none` is a bare image, which is a file of its own. */
export type ContainerFormat = "offload-binary" | "bundle" | "object-bundle" | "text-bundle" | "fatbin" | "none";

export const IMAGE_FORMATS = ["elf", "cubin", "ptx", "bitcode", "ltoir", "spirv", "text", "unknown"] as const;
export type ImageFormat = (typeof IMAGE_FORMATS)[number];

/** A figure is null where the image does not hold it, as in code that is yet to be compiled. */
export interface Kernel {
  readonly name: string;
  /** For each thread. On AMD GPUs, the vector registers. */
  readonly registers: number | null;
  readonly scalarRegisters: number | null;
  /** Static bytes for each block. */
  readonly sharedMemory: number | null;
  /** Bytes for each thread. */
  readonly stack: number | null;
}

export interface Image {
  readonly file: string;
  /** Within an archive or a wheel. */
  readonly member: string | null;
  readonly section: string | null;
  readonly container: ContainerFormat;
  /** Numbers the file's containers from 0. A runtime takes one image from each. */
  readonly containerIndex: number;
  readonly offloadKind: OffloadKind | null;
  readonly triple: string;
  /** Empty for code that names no processor. */
  readonly arch: string;
  readonly format: ImageFormat;
  /** In bytes, once decompressed. */
  readonly size: number;
  readonly compressed: boolean;
  /** Where the file holds the image's plain bytes, or null if it does not. */
  readonly offset: number | null;
  /** Only on request. Null where the format does not tell. */
  readonly kernels?: readonly Kernel[] | null;
}

export interface ImagesResult {
  readonly images: readonly Image[];
  /** What could not be read. Each names the file, and the member and offset if there are any. */
  readonly errors: readonly string[];
}

/** A container that holds nothing for the GPU. */
export interface Gap {
  readonly member: string | null;
  readonly containerIndex: number;
  /** Null where the images do not tell. */
  readonly kernels: readonly string[] | null;
  /** The archs that it holds instead. */
  readonly present: readonly string[];
  /** The compiler flag that adds the missing image. */
  readonly fix: string;
}

export interface FileVerdict {
  readonly file: string;
  /** The file that names this one as a shared library, or null for one that was asked about. */
  readonly neededBy: string | null;
  readonly runs: boolean;
  /** Whether some of its code must be compiled as it is loaded. */
  readonly jit: boolean;
  readonly containers: number;
  /** The archs of the images that suit the GPU best. */
  readonly selected: readonly string[];
  readonly gaps: readonly Gap[];
  readonly notes: readonly string[];
}

export interface GpuVerdict {
  /** With every feature set, as in `gfx90a:sramecc+:xnack-`. */
  readonly gpu: string;
  /** Null where nothing is known to fail, but some file could not be read or found. */
  readonly runs: boolean | null;
  readonly jit: boolean;
  /** Those that hold device code. */
  readonly files: readonly FileVerdict[];
}

export interface CheckResult {
  readonly runs: boolean | null;
  readonly gpus: readonly GpuVerdict[];
  readonly errors: readonly string[];
}

export interface ExtractResult {
  /** Each with the file that it went to, or null where it is in `bytes`. */
  readonly images: readonly (Image & { readonly output: string | null })[];
  /** The image or bundle, where no file or folder was named. */
  readonly bytes: Uint8Array | null;
}
