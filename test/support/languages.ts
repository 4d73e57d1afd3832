import { join } from "node:path";
import { projectRoot } from "../../scripts/toolchains.js";
import type { Words } from "./sandbox.js";

/** The flags that compile and link one language. */
export interface Language {
  compile: Words;
  link: Words;
}

const NO_SDK = ["-nogpuinc", "-nogpulib", "-fPIC", "-include", join(projectRoot, "test/support/gpu.h")];
export const HOST_TRIPLE = `${process.arch === "arm64" ? "aarch64-unknown" : "x86_64-pc"}-linux-gnu`;

/** OpenMP offload to the host's own triple, which runs with no GPU. */
export function hostOpenMp(extra = ""): Language {
  const flags = `-fopenmp -fopenmp-targets=${HOST_TRIPLE} ${extra}`;
  return { compile: [flags, "-fPIC"], link: [flags] };
}

/** Only LLVM 19 comes with the device runtime. */
export function gpuOpenMp(archs: string, extra = "-O2"): Language {
  const flags = `-fopenmp --offload-arch=${archs} -Wno-unknown-cuda-version ${extra}`;
  return { compile: [flags, "-nogpulib -fPIC"], link: [flags] };
}

export function hip(archs: string, extra = "-O2"): Language {
  const flags = `-fgpu-rdc --offload-new-driver --offload-arch=${archs} ${extra}`;
  return { compile: ["-x hip", NO_SDK, flags], link: ["--hip-link -no-hip-rt -nogpulib", flags] };
}

export function cuda(archs: string, extra = "-O2"): Language {
  const flags = `-fgpu-rdc --offload-new-driver --offload-arch=${archs} -Wno-unknown-cuda-version ${extra}`;
  return { compile: ["-x cuda", NO_SDK, flags], link: ["--offload-link -Wno-unused-command-line-argument", flags] };
}
