/** Sources for real containers, and writers for those that no tool at hand makes. They share no code with offlink. */

import { createHash } from "node:crypto";
import { join } from "node:path";
import { crc32, deflateRawSync, deflateSync } from "node:zlib";
import { projectRoot } from "../../scripts/toolchains.js";

const NO_SDK = ["-nogpuinc", "-nogpulib", "-fPIC", "-O2", "-include", join(projectRoot, "test/support/gpu.h")];

/** clang's flags for HIP under its older driver, which writes bundles. */
export function bundledHip(archs: string, extra = ""): (string | string[])[] {
  return ["-x hip --no-offload-new-driver", NO_SDK, `--offload-arch=${archs}`, extra];
}

export const KERNEL_SOURCES = {
  "fill.hip": `extern "C" __global__ void fill(int *p) {
  __shared__ volatile int tile[64];
  tile[THREAD_INDEX] = *p;
  *p = tile[3];
}`,
  "bump.hip": 'extern "C" __global__ void bump(int *p) { *p += 2; }',
  "scale.c": "int scale(int v) {\n#pragma omp target map(tofrom : v)\nv *= 2;\nreturn v; }",
};

export function ptx(arch: string, kernel = "fill", version = "8.0"): string {
  return `// .entry in_a_comment\n.version ${version}\n.target ${arch}\n.address_size 64\n
.visible .entry ${kernel}(.param .u64 p) {
  .shared .align 4 .b8 tile[256];
  .reg .b32 v;
  .reg .b64 a;
  ld.param.u64 a, [p];
  ld.volatile.shared.u32 v, [tile];
  st.global.u32 [a], v;
  ret;
}\n`;
}

/** Little-endian integers, each a width in bytes and a value. */
export function pack(...fields: [width: number, value: number][]): Buffer {
  return Buffer.concat(
    fields.map(([width, value]) => {
      const bytes = Buffer.alloc(8);
      bytes.writeBigUInt64LE(BigInt(value));
      return bytes.subarray(0, width);
    }),
  );
}

export function padded(bytes: Uint8Array, alignment: number): Buffer {
  return Buffer.concat([bytes, Buffer.alloc((alignment - (bytes.length % alignment)) % alignment)]);
}

export const HIP = "hip-amdgcn-amd-amdhsa--";

/** It obeys no composition rule. */
export function bundle(entries: [id: string, contents: string | Uint8Array][]): Buffer {
  const payloads = entries.map(([, contents]) => Buffer.from(contents));
  let offset = entries.reduce((size, [id]) => size + 24 + Buffer.byteLength(id), 32);
  const records = entries.flatMap(([id], index) => {
    const size = payloads[index]?.length ?? 0;
    offset += size;
    return [pack([8, offset - size], [8, size], [8, Buffer.byteLength(id)]), Buffer.from(id)];
  });
  return Buffer.concat([Buffer.from("__CLANG_OFFLOAD_BUNDLE__"), pack([8, entries.length]), ...records, ...payloads]);
}

/** With zlib, unless a zstd frame is given. */
export function compressedBundle(
  version: 1 | 2 | 3,
  plain: Buffer,
  zstdFrame?: Buffer,
  plainSize = plain.length,
): Buffer {
  const data = zstdFrame ?? deflateSync(plain);
  const width = version === 3 ? 8 : 4;
  const sizes = pack([width, 16 + 2 * width + data.length], [width, plainSize]).subarray(version === 1 ? 4 : 0);
  const hash = createHash("md5").update(plain).digest().subarray(0, 8);
  return Buffer.concat([Buffer.from("CCOB"), pack([2, version], [2, zstdFrame ? 1 : 0]), sizes, hash, data]);
}

/** Stores `start`, which is at most 128 KiB, as it is, and then as many blocks of 128 KiB of zeros. */
export function zstdFrame(start: Buffer, zeroBlocks = 0): Buffer {
  const zeros = pack([3, (128 << 13) | 2], [1, 0]);
  const blocks = [pack([3, start.length << 3]), start, Buffer.alloc(4 * zeroBlocks, zeros), pack([3, 1])];
  return Buffer.concat([pack([4, 0xfd2fb528], [1, 0], [1, 10 << 3]), ...blocks]);
}

export interface FatbinEntry {
  kind: "ptx" | "cubin" | "ltoir";
  sm: number;
  flags?: number;
  ptxVersion?: [major: number, minor: number];
  payload?: Uint8Array;
  plainSize?: number;
}

export function fatbin(...entries: FatbinEntry[]): Buffer {
  const body = Buffer.concat(
    entries.flatMap(
      ({
        kind,
        sm,
        flags = 0,
        ptxVersion: [major, minor] = [8, 0],
        payload = Buffer.from(ptx(`sm_${sm}`)),
        plainSize = 0,
      }) => {
        const stored = padded(payload, 8);
        const start = pack(
          [2, { ptx: 1, cubin: 2, ltoir: 8 }[kind]],
          [2, 0x101],
          [4, 64],
          [8, stored.length],
          [8, plainSize && payload.length],
        );
        return [start, pack([2, minor], [2, major], [4, sm], [8, 0], [8, flags], [8, 0], [8, plainSize]), stored];
      },
    ),
  );
  return Buffer.concat([pack([4, 0xba55ed50], [2, 1], [2, 16], [8, body.length]), body]);
}

export interface OffloadEntry {
  triple: string;
  arch: string;
  kind: number;
  image: Uint8Array;
  flags?: number;
}

/** Version 2, which LLVM writes from 23 on. */
export function offloadBinaryV2(...entries: OffloadEntry[]): Buffer {
  const parts: Uint8Array[] = [];
  let end = 32 + 40 * entries.length;
  const place = (bytes: Uint8Array): number => {
    parts.push(bytes);
    end += bytes.length;
    return end - bytes.length;
  };
  const text = (value: string): number => place(Buffer.from(`${value}\0`));
  const records = entries.map(({ triple, arch, kind, image, flags = 0 }) => {
    const pairs = Object.entries({ triple, arch }).map(([key, value]) =>
      pack([8, text(key)], [8, text(value)], [8, value.length]),
    );
    return pack(
      [2, 1],
      [2, kind],
      [4, flags],
      [8, place(Buffer.concat(pairs))],
      [8, 2],
      [8, place(image)],
      [8, image.length],
    );
  });
  return Buffer.concat([pack([4, 0xad10ff10], [4, 2], [8, end], [8, 32], [8, entries.length]), ...records, ...parts]);
}

export function spirv(kernel: string): Buffer {
  const name = padded(Buffer.from(`${kernel}\0`), 4);
  const header = pack([4, 0x07230203], [4, 0x10400], [4, 0], [4, 9], [4, 0]);
  return Buffer.concat([header, pack([2, 15], [2, 3 + name.length / 4], [4, 6], [4, 1]), name]);
}

/** Members are deflated, but for those whose name holds `stored`. */
export function zip(members: Record<string, string | Uint8Array>): Buffer {
  const [files, directory]: [Buffer[], Buffer[]] = [[], []];
  const deflated = new Map([...new Set(Object.values(members))].map((each) => [each, deflateRawSync(each)]));
  let offset = 0;
  for (const [path, contents] of Object.entries(members)) {
    const [name, plain, isStored] = [Buffer.from(path), Buffer.from(contents), path.includes("stored")];
    const data = (!isStored && deflated.get(contents)) || plain;
    const shared = pack(
      [2, 20],
      [2, 0x800],
      [2, isStored ? 0 : 8],
      [4, 0],
      [4, crc32(plain)],
      [4, data.length],
      [4, plain.length],
      [4, name.length],
    );
    files.push(pack([4, 0x04034b50]), shared, name, data);
    directory.push(pack([4, 0x02014b50], [2, 20]), shared, pack([2, 0], [8, 0], [4, offset]), name);
    offset += 30 + name.length + data.length;
  }
  const [count, size] = [Object.keys(members).length, Buffer.concat(directory).length];
  return Buffer.concat([
    ...files,
    ...directory,
    pack([4, 0x06054b50], [4, 0], [2, count], [2, count], [4, size], [4, offset], [2, 0]),
  ]);
}
