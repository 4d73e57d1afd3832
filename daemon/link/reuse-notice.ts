import { cacheKey } from "../cache/cache.js";
import type { DeviceGroup, Workshop } from "../device/workshop.js";
import { currentState } from "../system/fingerprint.js";
import { findLibLlvm } from "../toolchain/tool-identity.js";

/** CMake hides the output of its trial links, where a notice would go unseen. */
const TRIAL_FOLDER = /\/CMakeFiles\//;

/** Tells of a toolchain that cannot compile partitions, the first time that this matters. */
export async function wholeImageNotice(groups: readonly DeviceGroup[], shop: Workshop): Promise<string | undefined> {
  const { toolchain, cache, settings, signal, cwd } = shop;
  const hasBitcode = groups.some(({ inputs }) => inputs.some(({ format }) => format === "bitcode"));
  if (!hasBitcode || settings.isWholeProgram || TRIAL_FOLDER.test(cwd)) return undefined;
  if (await findLibLlvm(toolchain.clang, shop)) return undefined;
  const key = cacheKey("whole-image notice", toolchain.clang, currentState(toolchain.clang));
  const { value, isReused } = await cache.obtain(
    key,
    signal,
    async () =>
      `${toolchain.clang} has no shared libLLVM, so offlink reuses only whole images, and a change to any kernel ` +
      "links its whole target again. To compile only the changed kernels, use a toolchain that is built with " +
      "-DLLVM_BUILD_LLVM_DYLIB=ON, as those of Debian and conda-forge are. This is said once.",
  );
  return isReused ? undefined : value;
}
