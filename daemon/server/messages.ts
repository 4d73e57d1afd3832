import * as v from "valibot";
import { type ClientMessage, PROTOCOL_VERSION, type Text } from "../../client/protocol.js";
import { validate } from "../system/validate.js";

const bytes = v.custom<Uint8Array>((value) => value instanceof Uint8Array, "expected binary data");
const text = v.custom<string | Uint8Array>(
  (value) => (typeof value === "string" ? !value.includes("\0") : value instanceof Uint8Array && !value.includes(0)),
  "expected a string or binary data with no NUL",
);
const count = v.pipe(v.number(), v.integer(), v.minValue(0));

const isAbsolute = (path: Text): boolean => path[0] === "/" || path[0] === "/".charCodeAt(0);

const context = {
  protocol: v.literal(PROTOCOL_VERSION, `this daemon speaks protocol ${PROTOCOL_VERSION}`),
  cwd: v.pipe(text, v.check(isAbsolute, "expected an absolute path")),
  env: v.optional(v.array(text), []),
  umask: v.optional(count, 0o022),
};

const clientMessage = v.variant("type", [
  v.object({
    type: v.literal("command"),
    ...context,
    argv: v.array(text),
    parent: v.optional(text, ""),
    allowances: v.optional(v.array(count), []),
    stdoutIsTerminal: v.optional(v.boolean(), false),
    stderrIsTerminal: v.optional(v.boolean(), false),
  }),
  v.object({ type: v.literal("call"), ...context, method: v.string(), params: v.optional(v.unknown(), {}) }),
  v.object({ type: v.literal("ran"), status: count, signal: count, error: v.string() }),
  v.object({ type: v.literal("input"), data: bytes }),
  v.object({ type: v.literal("tokens"), count }),
]);

export function parseClientMessage(value: unknown): ClientMessage {
  return validate(clientMessage, value, "message");
}
