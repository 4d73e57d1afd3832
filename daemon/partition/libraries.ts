/** The bitcode libraries on a GPU linker's line, such as the OpenMP device runtime. */

import type { DeviceCommand } from "../device/linker-command.js";
import type { DeviceInput, Workshop } from "../device/workshop.js";
import { labelOf, walkFile } from "../images/walk.js";
import { selectNeeded } from "../inputs/device-members.js";
import { resolveInputs } from "../inputs/resolve.js";
import { describeImage, type ImageContents } from "../inputs/scan.js";
import { required } from "../system/collections.js";
import { NeedsWholeProgram } from "../system/errors.js";
import { type Derived, FileMemo } from "../system/file-memo.js";
import { pooled } from "../system/pool.js";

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

const libraries = new FileMemo(pooled(import.meta.url, scanLibraries));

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
