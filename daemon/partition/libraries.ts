/** The libraries on a device linker's line: a GPU's bitcode, such as the OpenMP runtime, and the host's machine code. */

import type { DeviceCommand } from "../device/linker-command.js";
import type { DeviceInput, Workshop } from "../device/workshop.js";
import { readSymbols } from "../images/symbols.js";
import { labelOf, walkFile } from "../images/walk.js";
import { selectNeeded } from "../inputs/device-members.js";
import { type InputFile, resolveInputs } from "../inputs/resolve.js";
import { describeImage, type ImageContents } from "../inputs/scan.js";
import { required } from "../system/collections.js";
import { NeedsWholeProgram } from "../system/errors.js";
import { type Derived, FileMemo } from "../system/file-memo.js";
import { pooled } from "../system/pool.js";
import type { ProgramInput } from "./program.js";

type LibraryMember = ImageContents & { readonly member: string | undefined };

function scanLibraries(paths: string[]): Derived<LibraryMember[]>[] {
  return paths.map((path) => {
    const value: LibraryMember[] = [];
    const fingerprints = walkFile(path, ({ range, fingerprint, member }) =>
      value.push({ member, ...describeImage(range, { path: fingerprint.path }) }),
    );
    return { value, fingerprints, weight: 500 * value.length };
  });
}

function scanNames(paths: string[]): Derived<Set<string>>[] {
  return paths.map((path) => {
    const value = new Set<string>();
    const fingerprints = walkFile(path, ({ range }) => {
      for (const { name } of readSymbols(range) ?? []) value.add(name);
    });
    return { value, fingerprints, weight: 100 * value.size };
  });
}

const libraries = new FileMemo(pooled(import.meta.url, scanLibraries));
const namesInLibraries = new FileMemo(pooled(import.meta.url, scanNames));

/** On the host's triple, the last link takes members of these. */
export async function readStaticLibraries(files: readonly InputFile[]): Promise<ProgramInput[]> {
  const paths = files.flatMap(({ path, contents: { kind } }) => (kind === "archive" || kind === "object" ? path : []));
  const scans = await namesInLibraries.getAll(paths);
  return scans.map(({ value }, index) => ({ label: required(paths[index]), mentions: value }));
}

/** `inputs`, and after them the libraries' members that the linker would take. */
export async function withLibraryMembers(
  inputs: readonly DeviceInput[],
  command: DeviceCommand,
  shop: Workshop,
): Promise<readonly DeviceInput[]> {
  if (command.family === "host") return inputs;
  const { files, missingLibraries } = await resolveInputs(command.line, shop);
  if (missingLibraries.length > 0) throw new NeedsWholeProgram(`there is no library for ${missingLibraries[0]}`);
  if (files.length === 0) return inputs;

  const scans = await libraries.getAll(files.map(({ path }) => path));
  const members = files.flatMap(({ name, contents, isWholeArchive }, index) =>
    required(scans[index]).value.map(({ member, ...image }) => {
      const label = labelOf(name, member);
      if (image.format !== "bitcode")
        throw new NeedsWholeProgram(`${label} is on the device linker's line and is not bitcode`);
      return {
        image: { ...image, label, features: "" },
        label,
        inclusion: contents.kind === "archive" && !isWholeArchive ? "if-needed" : "always",
      } as const;
    }),
  );
  const own = inputs.map((image) => ({ image, label: image.label, inclusion: "always" }) as const);
  return (await selectNeeded([...own, ...members], shop.cache)).map(({ image }) => image);
}
