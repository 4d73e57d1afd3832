import { getOrCreate } from "../system/collections.js";

export interface TargetOutput {
  readonly target: string;
  readonly output: string;
}

/** A message runs on through the lines that are indented, quoted or blank. */
const MESSAGE_START = /\n(?![\s>]|$)/;
/** lld lists a few of a symbol's uses, and picks others for each target. */
const SAMPLE_OF_USES = /\n>>> referenced .*/s;

/** Each message once, in a fixed order, with the targets that it came from. */
export function mergeDiagnostics(outputs: readonly TargetOutput[]): string {
  const messages = new Map<string, { text: string; targets: Set<string> }>();
  for (const { target, output } of outputs) {
    for (const text of output.split(MESSAGE_START).map((message) => message.trimEnd())) {
      if (!text) continue;
      getOrCreate(messages, text.replace(SAMPLE_OF_USES, ""), () => ({ text, targets: new Set() })).targets.add(target);
    }
  }
  return [...messages.values()]
    .map(({ text, targets }) => `${text.replace(/$/m, () => ` [${[...targets].join(", ")}]`)}\n`)
    .join("");
}
