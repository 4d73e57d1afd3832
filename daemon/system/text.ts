/** Names from users' files may hold anything. Keeps newlines and tabs, and spells out other control characters. */
export function printable(text: string): string {
  return text.replace(/[^\P{Cc}\n\t]/gu, (control) => `\\x${control.charCodeAt(0).toString(16).padStart(2, "0")}`);
}

/** Shorter values turn up in any text by chance. */
const SHORTEST_SECRET = 8;
/** These say where the user's files are, as every path does. */
const PLACES = ["HOME", "PWD", "OLDPWD", "_"];

/** For text that is logged or stored. Each variable's name takes the place of its value. */
export function withoutValues(text: string, env: Readonly<Record<string, string | undefined>>): string {
  return Object.entries(env).reduce(
    (result, [name, value = ""]) =>
      value.length < SHORTEST_SECRET || PLACES.includes(name) ? result : result.replaceAll(value, () => `$${name}`),
    text,
  );
}

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** The first few names, and how many were left out. */
export function listSome(names: readonly string[], most = 3): string {
  return names.length > most ? `${names.slice(0, most).join(", ")} and ${names.length - most} more` : names.join(", ");
}

/** An order that no locale changes. */
export function compareText(a: string, b: string): number {
  return a < b ? -1 : Number(a > b);
}

/** The same, but with sm_90 before sm_100. */
export function compareNaturally(a: string, b: string): number {
  const padded = (text: string): string => text.replace(/(?<=gfx)[\da-f]+|\d+/g, (digits) => digits.padStart(8, "0"));
  return compareText(padded(a), padded(b));
}

export function splitOnce(text: string, separator: string): [before: string, after: string | undefined] {
  const at = text.indexOf(separator);
  return at < 0 ? [text, undefined] : [text.slice(0, at), text.slice(at + separator.length)];
}

export function formatDuration(ms: number): string {
  return ms < 1000 ? `${ms.toFixed(ms < 10 ? 1 : 0)} ms` : `${(ms / 1000).toFixed(2)} s`;
}
