export interface ScriptInput {
  /** A file, or `-lNAME`. */
  readonly name: string;
  /** Those of one GROUP have the same value, which is not 0. */
  readonly group: number;
  readonly isAsNeeded: boolean;
}

/** What a linker script adds to the link. Its layout commands do not concern us. */
export interface LinkerScript {
  readonly inputs: ScriptInput[];
  /** Objects whose sections it places by name, as in `start.o(.text)`. GNU ld opens those that the line lacks. */
  readonly placedObjects: string[];
  readonly searchFolders: string[];
  /** What OUTPUT_FORMAT names, such as `elf64-x86-64`. */
  format?: string | undefined;
  /** Every other word, any of which may be a symbol that takes a member from an archive. */
  readonly words: string[];
}

const COMMENT = /\/\*.*?(?:\*\/|$)|#[^\n]*/;
const QUOTED = /"([^"]*)"/;
/** A name may hold commas, and a pattern such as `crt/*.o` opens no comment. */
const BARE = /([(){};]|[^\s(){};",][^\s(){};"]*?(?=[\s(){};"]|\/\*\s|$))/;
const TOKEN = new RegExp([COMMENT, QUOTED, BARE].map(({ source }) => source).join("|"), "gs");
const OBJECT_NAME = /^[^*?[:]+\.o$/;

export function parseLinkerScript(text: string): LinkerScript {
  const tokens: string[] = [];
  for (const [, quoted, bare] of text.matchAll(TOKEN)) if (quoted || bare) tokens.push(quoted ?? bare ?? "");
  const script: LinkerScript = { inputs: [], placedObjects: [], searchFolders: [], words: [] };
  let position = 0;

  /** The only list that stands in another is AS_NEEDED's. */
  function readList(): Omit<ScriptInput, "group">[] {
    const items: Omit<ScriptInput, "group">[] = [];
    for (let depth = 0; position < tokens.length; ) {
      const token = tokens[position++] ?? "";
      if (token === "(") depth++;
      else if (token === ")") depth--;
      else if (token !== "AS_NEEDED") items.push({ name: token, isAsNeeded: depth > 1 });
      if (depth <= 0) break;
    }
    return items;
  }

  while (position < tokens.length) {
    const token = tokens[position++] ?? "";
    if (token === "INPUT" || token === "GROUP" || token === "STARTUP" || token === "INCLUDE") {
      const group = token === "GROUP" ? position : 0;
      for (const item of readList()) script.inputs.push({ ...item, group });
    } else if (token === "SEARCH_DIR") {
      for (const { name } of readList()) script.searchFolders.push(name);
    } else if (token === "OUTPUT_FORMAT") {
      script.format = readList()[0]?.name.split(",")[0];
    } else if (tokens[position] === "(" && OBJECT_NAME.test(token)) {
      script.placedObjects.push(token);
    } else {
      for (const word of symbolsIn(token)) script.words.push(word);
    }
  }
  return script;
}

/** The words of an expression that could name a symbol. */
export function symbolsIn(expression: string): string[] {
  return expression.match(/[A-Za-z_$][\w$.]*/g) ?? [];
}
