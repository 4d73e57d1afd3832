import { required } from "./collections.js";
import { ERROR_CLASSES } from "./errors.js";
import { type PoolResult, type PoolTask, tasks } from "./pool.js";

export default async function runTask({ moduleUrl, name, args }: PoolTask): Promise<PoolResult> {
  try {
    if (!tasks.has(moduleUrl + name)) await import(moduleUrl);
    return { value: await required(tasks.get(moduleUrl + name))(...(args as never[])) };
  } catch (error) {
    // Cloning an error loses its class.
    if (error instanceof Error && error.name in ERROR_CLASSES) return { errorName: error.name, message: error.message };
    throw error;
  }
}
