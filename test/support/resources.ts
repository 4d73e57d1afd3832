/** What each kernel of an image asks of the GPU. */

import { saveImage, sectionsOf, symbolTableOf } from "./images.js";
import type { Sandbox } from "./sandbox.js";

export interface Resources {
  registers: number;
  scalarRegisters: number;
  scratch: number;
  sharedMemory: number;
}

const CUDA_MACHINE = 190;
const REGISTER_COUNT = 0x2f;
const MIN_STACK_SIZE = 0x12;

async function amdResources(project: Sandbox, image: Buffer): Promise<Map<string, Resources>> {
  const notes = await project.run("llvm-readelf --notes", saveImage(project, image));
  return new Map(
    notes
      .split(/^ {2}- (?=\.)/m)
      .slice(1)
      .map((kernel) => {
        const field = (name: string): string =>
          new RegExp(`^( {4})?\\.${name}: +'?([^'\\n]*)`, "m").exec(kernel)?.[2] ?? "";
        const [registers, scalarRegisters, scratch, sharedMemory] = [
          "vgpr_count",
          "sgpr_count",
          "private_segment_fixed_size",
          "group_segment_fixed_size",
        ].map(field);
        return [
          field("name"),
          {
            registers: Number(registers),
            scalarRegisters: Number(scalarRegisters),
            scratch: Number(scratch),
            sharedMemory: Number(sharedMemory),
          },
        ];
      }),
  );
}

/** `.nv.info` is a list of records: a format, an attribute, a length, and for these a symbol's index and a value. */
async function nvidiaResources(project: Sandbox, image: Buffer): Promise<Map<string, Resources>> {
  const sections = new Map(sectionsOf(image).map((section) => [section.name, section]));
  const symbols = await symbolTableOf(project, image);
  const kernels = new Map(
    symbols
      .filter(({ isKernel }) => isKernel)
      .map(({ name }) => [
        name,
        { registers: 0, scalarRegisters: 0, scratch: 0, sharedMemory: sections.get(`.nv.shared.${name}`)?.size ?? 0 },
      ]),
  );
  for (
    let rest = sections.get(".nv.info")?.contents ?? Buffer.alloc(0);
    rest.length > 0;
    rest = rest.subarray(rest[0] === 4 ? 4 + rest.readUInt16LE(2) : 4)
  ) {
    const field = rest[1] === REGISTER_COUNT ? "registers" : rest[1] === MIN_STACK_SIZE ? "scratch" : undefined;
    const kernel = field && kernels.get(symbols[rest.readUInt32LE(4)]?.name ?? "");
    if (kernel) kernel[field] = rest.readUInt32LE(8);
  }
  return kernels;
}

export function resourcesOf(project: Sandbox, image: Buffer | undefined): Promise<Map<string, Resources>> {
  if (!image) throw new Error("there is no such image");
  return image.readUInt16LE(18) === CUDA_MACHINE ? nvidiaResources(project, image) : amdResources(project, image);
}

/** Describes each kernel that needs more of anything in `ours` than in `reference`. */
export function regressions(ours: Map<string, Resources>, reference: Map<string, Resources>): string[] {
  return [...reference].flatMap(([name, expected]) => {
    const actual = ours.get(name);
    if (!actual) return `${name} is missing`;
    const worse = (Object.keys(expected) as (keyof Resources)[]).filter((key) => actual[key] > expected[key]);
    return worse.length > 0
      ? `${name}: ${worse.map((key) => `${key} ${actual[key]} against ${expected[key]}`).join(", ")}`
      : [];
  });
}
