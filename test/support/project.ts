import { dirname } from "node:path";
import { onTestFinished } from "vitest";
import { hasCuda, provideTool } from "../../scripts/toolchains.js";
import { Sandbox } from "./sandbox.js";

export * from "./sandbox.js";

/** CUDA's tools cannot be fetched. Without them their tests skip, except in CI, where they fail. */
export const lacksCuda = !hasCuda() && !process.env.CI;

/** A sandbox that has mold too, and is gone when the test ends. */
export class Project extends Sandbox {
  constructor(...args: ConstructorParameters<typeof Sandbox>) {
    super(...args);
    this.env.PATH += `:${dirname(provideTool("mold"))}`;
    onTestFinished(() => this.dispose());
  }
}
