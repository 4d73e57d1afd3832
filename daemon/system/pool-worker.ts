import { ERROR_CLASSES } from "./errors.js";
import type { PoolResult, PoolTask } from "./pool.js";

export default async function runTask({ moduleUrl, name, args }: PoolTask): Promise<PoolResult> {
  try {
    return { value: await (await import(moduleUrl))[name](...args) };
  } catch (error) {
    // Cloning an error loses its class.
    if (error instanceof Error && error.name in ERROR_CLASSES) return { errorName: error.name, message: error.message };
    throw error;
  }
}
