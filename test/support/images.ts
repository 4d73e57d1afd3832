/** Reads a linked program's images with LLVM's tools and plain byte arithmetic, so that offlink does not judge itself. */

import type { Project } from "./project.js";

export async function sectionOf(project: Project, file: string, name: string): Promise<Buffer> {
  await project.run("llvm-objcopy", [`--dump-section=${name}=${file}${name}`, file, "/dev/null"]);
  return project.read(`${file}${name}`);
}

const u64 = (bytes: Buffer, at: number) => Number(bytes.readBigUInt64LE(at));

/** By arch, from an uncompressed bundle. */
export function bundledImages(bundle: Buffer): Map<string, Buffer> {
  const images = new Map<string, Buffer>();
  for (let count = u64(bundle, 24), at = 32; count > 0; count--, at += 24 + u64(bundle, at + 16)) {
    const id = bundle.toString("latin1", at + 24, at + 24 + u64(bundle, at + 16));
    if (id.startsWith("hip"))
      images.set(id.split("--")[1], bundle.subarray(u64(bundle, at), u64(bundle, at) + u64(bundle, at + 8)));
  }
  return images;
}

export async function hipImages(project: Project, file: string): Promise<Map<string, Buffer>> {
  return bundledImages(await sectionOf(project, file, ".hip_fatbin"));
}

export async function cudaImages(project: Project, file: string): Promise<Map<string, Buffer>> {
  const fatbin = await sectionOf(project, file, ".nv_fatbin");
  const images = new Map<string, Buffer>();
  for (let at = 16; at < 16 + u64(fatbin, 8); at += fatbin.readUInt32LE(at + 4) + u64(fatbin, at + 8)) {
    const start = at + fatbin.readUInt32LE(at + 4);
    images.set(`sm_${fatbin.readUInt32LE(at + 28)}`, fatbin.subarray(start, start + u64(fatbin, at + 8)));
  }
  return images;
}

export async function openMpImages(project: Project, file: string): Promise<Map<string, Buffer>> {
  const section = await sectionOf(project, file, ".llvm.offloading");
  const images = new Map<string, Buffer>();
  for (let rest = section; rest.length > 0; rest = rest.subarray(u64(rest, 8))) {
    const arch = /\0((?:gfx|sm_)[^\0]+)\0/.exec(rest.toString("latin1", 72, u64(rest, 56)))?.[1] ?? "host";
    images.set(arch, rest.subarray(u64(rest, 56), u64(rest, 56) + u64(rest, 64)));
  }
  return images;
}

export interface ImageSymbol {
  name: string;
  size: number;
  type: string;
  binding: string;
  visibility: string;
  isDefined: boolean;
  isKernel: boolean;
}

let imageCount = 0;

export function saveImage(project: Project, image: Buffer | undefined): string {
  if (!image) throw new Error("there is no such image");
  const name = `image${imageCount++}.elf`;
  project.write({ [name]: image });
  return name;
}

export async function symbolsOf(project: Project, image: Buffer | undefined): Promise<ImageSymbol[]> {
  const [{ Symbols }] = JSON.parse(
    await project.run("llvm-readobj --elf-output-style=JSON --symbols", saveImage(project, image)),
  );
  return Symbols.map(({ Symbol: symbol }) => ({
    name: symbol.Name.Name,
    size: symbol.Size,
    type: symbol.Type.Name ?? "Object",
    binding: symbol.Binding.Name,
    visibility: ["default", "internal", "hidden", "protected"][symbol.Other.Value & 3],
    isDefined: symbol.Section.Value !== 0,
    isKernel:
      symbol.Name.Name.endsWith(".kd") || (symbol.Type.Name === "Function" && (symbol.Other.Value & 0x10) !== 0),
  })).filter(({ name, type }) => name !== "" && type !== "File" && type !== "Section");
}

/** Of an AMD or NVIDIA image, sorted. */
export async function kernelsOf(project: Project, image: Buffer | undefined): Promise<string[]> {
  const symbols = await symbolsOf(project, image);
  return symbols.flatMap(({ name, isKernel }) => (isKernel ? name.replace(/\.kd$/, "") : [])).sort();
}
