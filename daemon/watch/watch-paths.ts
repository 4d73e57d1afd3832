import type { ChokidarOptions, FSWatcher } from "chokidar";
import { describeError } from "../system/errors.js";
import { log } from "../system/log.js";

/** Resolves once the watcher is in place. `onEvent` gets chokidar's name for the event. */
export async function watchPaths(
  paths: string[],
  options: ChokidarOptions,
  onEvent: (path: string, event: string) => void,
): Promise<FSWatcher> {
  // Loaded late, so that the link which starts the daemon does not wait for it.
  const { watch } = await import("chokidar");
  const watcher = watch(paths, { ignorePermissionErrors: true, ...options });
  let hasFailed = false;
  watcher.on("error", (error) => {
    if (!hasFailed) log(`some files are not watched: ${describeError(error)}`);
    hasFailed = true;
  });
  watcher.on("all", (event, path) => onEvent(path, event));
  await new Promise<void>((resolve) => watcher.once("ready", resolve));
  return watcher;
}
