/** Reads a linked program's images with LLVM's tools and plain byte arithmetic, so that offlink does not judge itself. */

import type { Sandbox } from "./sandbox.js";

export async function sectionOf(project: Sandbox, file: string, name: string): Promise<Buffer> {
  await project.run("llvm-objcopy", [`--dump-section=${name}=${file}${name}`, file, "/dev/null"]);
  return project.read(`${file}${name}`);
}

const u64 = (bytes: Buffer, at: number): number => Number(bytes.readBigUInt64LE(at));

/** By arch, from an uncompressed bundle. */
export function bundledImages(bundle: Buffer): Map<string, Buffer> {
  const images = new Map<string, Buffer>();
  for (let count = u64(bundle, 24), at = 32; count > 0; count--, at += 24 + u64(bundle, at + 16)) {
    const id = bundle.toString("latin1", at + 24, at + 24 + u64(bundle, at + 16));
    if (id.startsWith("hip"))
      images.set(id.split("--")[1] ?? "", bundle.subarray(u64(bundle, at), u64(bundle, at) + u64(bundle, at + 8)));
  }
  return images;
}

export async function hipImages(project: Sandbox, file: string): Promise<Map<string, Buffer>> {
  return bundledImages(await sectionOf(project, file, ".hip_fatbin"));
}

export async function cudaImages(project: Sandbox, file: string): Promise<Map<string, Buffer>> {
  const fatbin = await sectionOf(project, file, ".nv_fatbin");
  const images = new Map<string, Buffer>();
  for (let at = 16; at < 16 + u64(fatbin, 8); at += fatbin.readUInt32LE(at + 4) + u64(fatbin, at + 8)) {
    const start = at + fatbin.readUInt32LE(at + 4);
    images.set(`sm_${fatbin.readUInt32LE(at + 28)}`, fatbin.subarray(start, start + u64(fatbin, at + 8)));
  }
  return images;
}

export async function openMpImages(project: Sandbox, file: string): Promise<Map<string, Buffer>> {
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

export function saveImage(project: Sandbox, image: Buffer | undefined): string {
  if (!image) throw new Error("there is no such image");
  const name = `image${imageCount++}.elf`;
  project.write({ [name]: image });
  return name;
}

interface Labelled {
  Name?: string;
  Value: number;
}

interface ReadobjSymbol {
  Name: { Name: string };
  Size: number;
  Type: Labelled;
  Binding: Labelled;
  Other: Labelled;
  Section: Labelled;
}

/** Every symbol, at its index. */
export async function symbolTableOf(project: Sandbox, image: Buffer | undefined): Promise<ImageSymbol[]> {
  const listing = await project.run("llvm-readobj --elf-output-style=JSON --symbols", saveImage(project, image));
  const symbols: { Symbol: ReadobjSymbol }[] = JSON.parse(listing)[0].Symbols;
  return symbols.map(({ Symbol: { Name, Size, Type, Binding, Other, Section } }) => ({
    name: Name.Name,
    size: Size,
    type: Type.Name ?? "Object",
    binding: Binding.Name ?? "",
    visibility: ["default", "internal", "hidden", "protected"][Other.Value & 3] ?? "",
    isDefined: Section.Value !== 0,
    isKernel: Name.Name.endsWith(".kd") || (Type.Name === "Function" && (Other.Value & 0x10) !== 0),
  }));
}

export async function symbolsOf(project: Sandbox, image: Buffer | undefined): Promise<ImageSymbol[]> {
  return (await symbolTableOf(project, image)).filter(
    ({ name, type }) => name !== "" && type !== "File" && type !== "Section",
  );
}

/** Of an AMD or NVIDIA image, sorted. */
export async function kernelsOf(project: Sandbox, image: Buffer | undefined): Promise<string[]> {
  const symbols = await symbolsOf(project, image);
  return symbols.flatMap(({ name, isKernel }) => (isKernel ? name.replace(/\.kd$/, "") : [])).sort();
}

export interface ImageSection {
  name: string;
  type: number;
  address: number;
  size: number;
  contents: Buffer;
}

export function sectionsOf(image: Buffer): ImageSection[] {
  const headers = Array.from({ length: image.readUInt16LE(60) }, (_, index) =>
    image.subarray(u64(image, 40) + 64 * index),
  );
  const names = image.subarray(u64(headers[image.readUInt16LE(62)] ?? image, 24));
  return headers.map((header) => ({
    name: names.toString("latin1", header.readUInt32LE(0), names.indexOf(0, header.readUInt32LE(0))),
    type: header.readUInt32LE(4),
    address: u64(header, 16),
    size: u64(header, 32),
    contents: image.subarray(u64(header, 24), u64(header, 24) + u64(header, 32)),
  }));
}
