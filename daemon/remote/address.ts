/** Reads the variables that name the team's cache. No message repeats their values, which may hold secrets. */

import { readFileSync } from "node:fs";
import { unescape as decodePercents } from "node:querystring";
import { blaming, UserError } from "../system/errors.js";
import { inFolder } from "../system/files.js";
import type { Surroundings } from "../system/processes.js";

export interface Address {
  /** Scheme, host and port: all that may be shown. */
  readonly origin: string;
  /** Ends in a slash. */
  readonly folder: string;
  readonly query: string;
  readonly authorization: string | undefined;
  /** Certificates to trust beside Node's own, in PEM. */
  readonly authorities: string | undefined;
}

function parseUrl(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  // A password with a bare "/", "?" or "#" would otherwise be read as a host and a path.
  const isAmbiguous = url && (text.includes("#") || (!url.username && /^[^/]*\/\/[^/]*:.*@/.test(text)));
  if (!url || !/^https?:$/.test(url.protocol) || isAmbiguous)
    throw new UserError(
      "OFFLINK_REMOTE_CACHE: expected http[s]://[USER:PASSWORD@]HOST[:PORT]/PATH, with any / ? # or @ in a password percent-encoded",
    );
  if (text.includes("|"))
    throw new UserError(
      "OFFLINK_REMOTE_CACHE: ccache's |attributes are not read; a token goes in OFFLINK_REMOTE_TOKEN",
    );
  return url;
}

function authorizationOf({ username, password }: URL, token: string | undefined): string | undefined {
  const hasLogin = username !== "" || password !== "";
  if (token && hasLogin) throw new UserError("OFFLINK_REMOTE_TOKEN is set, and OFFLINK_REMOTE_CACHE holds a user too");
  if (token && !/^[!-~]+$/.test(token)) throw new UserError("OFFLINK_REMOTE_TOKEN: expected one word of ASCII");
  if (token) return `Bearer ${token}`;
  return hasLogin ? `Basic ${Buffer.from(decodePercents(`${username}:${password}`)).toString("base64")}` : undefined;
}

export function readAddress({ cwd, env }: Pick<Surroundings, "cwd" | "env">): Address | undefined {
  const text = env.OFFLINK_REMOTE_CACHE?.trim();
  if (!text) return undefined;
  const url = parseUrl(text);
  // Node reads this variable only as it starts, and the daemon may be older than the setting.
  const pem = url.protocol === "https:" && env.NODE_EXTRA_CA_CERTS;
  return {
    origin: url.origin,
    folder: url.pathname.replace(/\/?$/, "/"),
    query: url.search,
    authorization: authorizationOf(url, env.OFFLINK_REMOTE_TOKEN?.trim()),
    authorities: pem ? blaming("NODE_EXTRA_CA_CERTS", () => readFileSync(inFolder(cwd, pem), "utf8")) : undefined,
  };
}

export function isWriter({ env }: Pick<Surroundings, "env">): boolean {
  const text = env.OFFLINK_REMOTE_WRITE?.trim() || "0";
  if (text !== "0" && text !== "1") throw new UserError("OFFLINK_REMOTE_WRITE: expected 0 or 1");
  return text === "1";
}

/** As ccache lays entries out, which spares a file server one huge folder. bazel-remote's `/ac/` takes keys whole. */
export function pathOf({ folder, query }: Address, key: string): string {
  return `${folder}${folder.endsWith("/ac/") ? key : `${key.slice(0, 2)}/${key.slice(2)}`}${query}`;
}
