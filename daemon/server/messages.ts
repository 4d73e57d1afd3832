import * as v from "valibot";
import { type ClientMessage, PROTOCOL_VERSION } from "../../client/protocol.js";

const bytes = v.custom<Uint8Array>((value) => value instanceof Uint8Array, "expected binary data");
const text = v.custom<string | Uint8Array>(
  (value) => (typeof value === "string" ? !value.includes("\0") : value instanceof Uint8Array && !value.includes(0)),
  "expected a string or binary data with no NUL",
);
const count = v.pipe(v.number(), v.integer(), v.minValue(0));

const clientMessage = v.variant("type", [
  v.object({
    type: v.literal("command"),
    protocol: v.literal(PROTOCOL_VERSION, `this daemon speaks protocol ${PROTOCOL_VERSION}`),
    argv: v.array(text),
    cwd: text,
    env: v.optional(v.array(text), []),
    parent: v.optional(text, ""),
    umask: v.optional(count, 0o022),
    stdoutIsTerminal: v.optional(v.boolean(), false),
    stderrIsTerminal: v.optional(v.boolean(), false),
  }),
  v.object({ type: v.literal("ran"), status: count, signal: count, error: v.string() }),
  v.object({ type: v.literal("input"), data: bytes }),
  v.object({ type: v.literal("tokens"), count }),
]);

/** The error names the field and never its value, which may be a secret. */
export function parseClientMessage(value: unknown): ClientMessage {
  const result = v.safeParse(clientMessage, value, {
    abortEarly: true,
    message: (issue) => `expected ${issue.expected}`,
  });
  if (result.success) return result.output;
  const [issue] = result.issues;
  throw new Error(`${v.getDotPath(issue) ?? "message"}: ${issue.message}`);
}
