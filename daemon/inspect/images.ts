import type { ImagesResult } from "../../client/results.js";
import { required } from "../system/collections.js";
import { archFromUser } from "../targets/gpu.js";
import { matchArch } from "../targets/selection.js";
import { type ListedImage, type Listing, listingsOf, listingsWithKernels, publicImage } from "./listing.js";
import { expandPaths } from "./paths.js";

export interface ImagesRequest {
  readonly cwd: string;
  readonly paths: readonly string[];
  readonly arch?: string | undefined;
  readonly kernels?: boolean | undefined;
  readonly signal?: AbortSignal;
}

export interface Survey {
  readonly files: readonly {
    readonly name: string;
    readonly images: readonly ListedImage[];
    readonly isSound: boolean;
  }[];
  readonly errors: readonly string[];
}

/** Most files' labels give every format, and only the others are decompressed. */
async function listingsWithFormats(paths: readonly string[], signal?: AbortSignal): Promise<Listing[]> {
  const listings = await listingsOf(paths, "labels", signal);
  const isComplete = ({ containers }: Listing): boolean =>
    containers.every(({ images }) => images.every(({ format }) => format !== null));
  const incomplete = paths.filter((_, index) => !isComplete(required(listings[index])));
  const deeper = (await listingsOf(incomplete, "formats", signal)).reverse();
  return listings.map((listing) => (isComplete(listing) ? listing : required(deeper.pop())));
}

async function survey(request: ImagesRequest, needsFormats: boolean): Promise<Survey> {
  const arch = request.arch === undefined ? undefined : archFromUser(request.arch);
  const { files, errors } = await expandPaths(request.cwd, request.paths, request.signal);
  const paths = files.map(({ path }) => path);
  const listings = await (request.kernels
    ? listingsWithKernels(paths, arch, request.signal)
    : needsFormats
      ? listingsWithFormats(paths, request.signal)
      : listingsOf(paths, "labels", request.signal));
  const surveyed = files.map(({ name }, index) => {
    const listing = required(listings[index]);
    errors.push(...listing.errors.map((error) => name + error));
    const images = listing.containers.flatMap((found) =>
      arch === undefined ? found.images : matchArch(found.images, arch),
    );
    return { name, images, isSound: listing.errors.length === 0 };
  });
  return { files: surveyed, errors };
}

/** Enough for counts and sizes. Of a compressed bundle it decompresses the header alone. */
export function surveyImages(request: ImagesRequest): Promise<Survey> {
  return survey(request, false);
}

export async function listImages(request: ImagesRequest): Promise<ImagesResult> {
  const { files, errors } = await survey(request, true);
  return { images: files.flatMap(({ name, images }) => images.map((image) => publicImage(name, image))), errors };
}
