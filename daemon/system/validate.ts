import * as v from "valibot";
import { UserError } from "./errors.js";

/** The error names the field and never its value, which may be a secret. */
export function validate<Schema extends v.GenericSchema>(
  schema: Schema,
  value: unknown,
  name: string,
): v.InferOutput<Schema> {
  const result = v.safeParse(schema, value, {
    abortEarly: true,
    message: (issue) => (issue.expected === "never" ? "there is no such field" : `expected ${issue.expected}`),
  });
  if (result.success) return result.output;
  const [issue] = result.issues;
  throw new UserError(`${v.getDotPath(issue) ?? name}: ${issue.message}`);
}
