import { isUtf8 } from "node:buffer";
import { readFileSync } from "node:fs";
import { blaming, Handoff, UserError } from "../system/errors.js";
import { inFolder, isFile, writePieces } from "../system/files.js";

const MAX_DEPTH = 32;
const MAX_TOTAL_SIZE = 256 << 20;
/** Well under the least that Linux allows for arguments and variables together. */
const MAX_COMMAND_LINE_SIZE = 96 << 10;

/** No group repeats, since each turn of one takes room on the matcher's stack. */
const PIECE = /([ \t\r\n]+)|(["'])|\\(.)|[^ \t\r\n"'\\]+|\\/gs;

/** GNU style: white space splits, either kind of quote groups, and a backslash escapes anywhere. */
export function splitWords(text: string): string[] {
  const words: string[] = [];
  let word: string | undefined;
  let openQuote: string | undefined;
  for (const [piece, space, quote, escaped] of text.matchAll(PIECE)) {
    if (space && !openQuote) {
      if (word !== undefined) words.push(word);
      word = undefined;
    } else if (quote && quote === (openQuote ?? quote)) {
      openQuote = openQuote ? undefined : quote;
      word ??= "";
    } else {
      word = (word ?? "") + (escaped ?? piece);
    }
  }
  if (word !== undefined) words.push(word);
  return words;
}

export function quoteWord(word: string): string {
  return `"${word.replace(/["\\]/g, "\\$&")}"`;
}

/** Paths that mean another file in each process. */
export function refuseProcessLocal(path: string): void {
  if (/^\/(dev\/(fd\/|stdin$)|proc\/self\/)/.test(path)) throw new Handoff(`only the calling process can read ${path}`);
}

/** As in LLVM, `@name` stays as it is where there is no such file. */
export function expandResponseFiles(args: readonly string[], cwd: string): string[] {
  let totalSize = 0;
  const expand = (arg: string, depth: number): string | string[] => {
    if (!arg.startsWith("@")) return arg;
    const name = arg.slice(1);
    refuseProcessLocal(name);
    if (!isFile(inFolder(cwd, name))) return arg;
    if (depth >= MAX_DEPTH) throw new UserError(`${name}: response files are nested more than ${MAX_DEPTH} deep`);
    const bytes = blaming(name, () => readFileSync(inFolder(cwd, name)));
    totalSize += bytes.length + 1024;
    if (totalSize > MAX_TOTAL_SIZE)
      throw new UserError(`${name}: the response files hold more than ${MAX_TOTAL_SIZE >> 20} MB`);
    if (!isUtf8(bytes)) throw new Handoff(`the response file ${name} is not UTF-8`);
    return splitWords(new TextDecoder().decode(bytes)).flatMap((word) => expand(word, depth + 1));
  };
  return args.flatMap((arg) => expand(arg, 0));
}

export function needsResponseFile(argv: readonly string[]): boolean {
  return argv.reduce((size, arg) => size + Buffer.byteLength(arg) + 9, 0) > MAX_COMMAND_LINE_SIZE;
}

/** The command itself, or if it is too long to run, one that reads its arguments from a file. */
export function fitCommandLine(argv: readonly string[], newFolder: () => string): string[] {
  if (!needsResponseFile(argv)) return [...argv];
  const path = `${newFolder()}/arguments.rsp`;
  blaming(`cannot write ${path}`, () => writePieces(path, [Buffer.from(argv.slice(1).map(quoteWord).join("\n"))]));
  return [...argv.slice(0, 1), `@${path}`];
}
