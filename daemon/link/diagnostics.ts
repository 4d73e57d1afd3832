import { getOrCreate } from "../system/collections.js";

export interface TargetOutput {
  readonly target: string;
  readonly output: string;
}

/** A message runs on through the lines that are indented, quoted or blank. */
const MESSAGE_START = /\n(?![\s>]|$)/;

/** Each message once, in a fixed order, with the targets that it came from. */
export function mergeDiagnostics(outputs: readonly TargetOutput[]): string {
  const sources = new Map<string, Set<string>>();
  for (const { target, output } of outputs) {
    for (const message of output.split(MESSAGE_START)) {
      if (message.trim()) getOrCreate(sources, message.trimEnd(), () => new Set()).add(target);
    }
  }
  return [...sources]
    .map(([message, targets]) => `${message.replace(/$/m, () => ` [${[...targets].join(", ")}]`)}\n`)
    .join("");
}
