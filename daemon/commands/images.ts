import prettyBytes from "pretty-bytes";
import table from "text-table";
import type { Kernel } from "../../client/results.js";
import { labelOf } from "../images/walk.js";
import { listImages, surveyImages } from "../inspect/images.js";
import type { ListedImage } from "../inspect/listing.js";
import { groupBy, required, unique } from "../system/collections.js";
import { compareNaturally, plural } from "../system/text.js";
import { nameOf } from "../targets/target.js";
import { type CommandContext, printJson } from "./context.js";
import { printRows, reportErrors } from "./inspection.js";

const MAX_CELL_WIDTH = 60;
const KERNEL_COLUMNS = {
  registers: "registers",
  scalarRegisters: "scalar",
  sharedMemory: "shared",
  stack: "stack",
} as const;

function tabulate(rows: readonly (readonly string[])[], align: ("l" | "r")[]): string[] {
  const cells = rows.map((row) => row.map((cell) => cell.slice(0, MAX_CELL_WIDTH).replace(/\s/g, " ")));
  return table(cells, { align })
    .split("\n")
    .map((line) => `  ${line}`);
}

function summarise(name: string, images: readonly ListedImage[]): string[] {
  const groups = [...groupBy(images, (image) => `${nameOf(image)} ${image.format} ${image.offloadKind}`)];
  const rows = groups
    .sort(([a], [b]) => compareNaturally(a, b))
    .map(([, group]) => {
      const first = required(group[0]);
      const size = prettyBytes(group.reduce((sum, image) => sum + image.size, 0));
      return [nameOf(first), first.offloadKind ?? "-", first.format ?? "compressed", String(group.length), size];
    });
  const containers = plural(unique(images.map(({ containerIndex }) => containerIndex)).length, "container");
  const formats = unique(images.map(({ container }) => container)).join(", ");
  const heading = `${name}: ${plural(images.length, "image")}${formats === "none" ? "" : ` in ${containers} (${formats})`}`;
  return [heading, ...tabulate([["arch", "kind", "format", "images", "size"], ...rows], ["l", "l", "l", "r", "r"])];
}

/** Names come last and outside the table, as some are thousands of letters long. */
function kernelTable(kernels: readonly Kernel[]): string[] {
  const keys = Object.keys(KERNEL_COLUMNS) as (keyof typeof KERNEL_COLUMNS)[];
  const shown = keys.filter((key) => kernels.some((kernel) => kernel[key] !== null));
  if (shown.length === 0) return kernels.map(({ name }) => `  ${name}`);
  const rows = [
    shown.map((key) => KERNEL_COLUMNS[key]),
    ...kernels.map((kernel) => shown.map((key) => String(kernel[key] ?? "-"))),
  ];
  return tabulate(
    rows,
    shown.map(() => "r"),
  ).map((line, index) => `${line}  ${kernels[index - 1]?.name ?? "kernel"}`);
}

function listKernels(name: string, images: readonly ListedImage[]): string[][] {
  const headingOf = (image: ListedImage): string =>
    `${labelOf(name, image.member ?? undefined)}: ${nameOf(image)}, ${image.format}`;
  return [...groupBy(images, headingOf)].map(([heading, group]) => {
    if (group.every(({ kernels }) => !kernels)) return [`${heading}: the image does not name its kernels`];
    const kernels = group.flatMap((image) => image.kernels ?? []);
    return [`${heading}: ${plural(kernels.length, "kernel")}`, ...kernelTable(kernels)];
  });
}

export async function images(
  context: CommandContext,
  paths: readonly string[],
  options: { arch?: string; kernels?: boolean; json?: boolean },
): Promise<void> {
  const { cwd, signal } = context.caller;
  const request = { cwd, signal, paths, arch: options.arch, kernels: options.kernels };
  if (options.json) {
    const result = await listImages(request);
    await printJson(context, result.images);
    return reportErrors(context, result.errors);
  }
  const { files, errors } = await surveyImages(request);
  const nothing = options.arch === undefined ? "no device code" : `no image for ${options.arch}`;
  const named = new Set(paths);
  const blocks = files.flatMap(({ name, images: found, isSound }) => {
    if (found.length === 0) return isSound && named.has(name) ? [[`${name}: ${nothing}`]] : [];
    return options.kernels ? listKernels(name, found) : [summarise(name, found)];
  });
  if (blocks.length === 0 && errors.length === 0) blocks.push([`${paths.join(", ")}: ${nothing}`]);
  await printRows(context, blocks.flatMap((block) => ["", ...block]).slice(1));
  await reportErrors(context, errors);
}
