/** What a linker script adds to the link. Its layout commands do not concern us. */
export interface LinkerScript {
  /** A name is a file, or `-lNAME`. Those of one GROUP have the same non-zero `group`. */
  readonly inputs: { name: string; group: number }[];
  readonly searchFolders: string[];
  /** What OUTPUT_FORMAT names, such as `elf64-x86-64`. */
  format?: string | undefined;
  /** Every other word, any of which may be a symbol that takes a member from an archive. */
  readonly words: string[];
}

const TOKEN = /\/\*[\s\S]*?(?:\*\/|$)|"([^"]*)"|([(){};]|(?:[^\s(){};,"/]|\/(?!\*))+)/g;

export function parseLinkerScript(text: string): LinkerScript {
  const tokens = [...text.matchAll(TOKEN)].flatMap(([, quoted, bare]) => quoted ?? bare ?? []);
  const script: LinkerScript = { inputs: [], searchFolders: [], words: [] };
  let position = 0;

  function readList(): string[] {
    const items: string[] = [];
    for (let depth = 0; position < tokens.length; ) {
      const token = tokens[position++] ?? "";
      if (token === "(") depth++;
      else if (token === ")") depth--;
      else if (token !== "AS_NEEDED") items.push(token);
      if (depth <= 0) break;
    }
    return items;
  }

  while (position < tokens.length) {
    const token = tokens[position++] ?? "";
    if (token === "INPUT" || token === "GROUP" || token === "STARTUP" || token === "INCLUDE") {
      const group = token === "GROUP" ? position : 0;
      for (const name of readList()) script.inputs.push({ name, group });
    } else if (token === "SEARCH_DIR") {
      script.searchFolders.push(...readList().slice(0, 1));
    } else if (token === "OUTPUT_FORMAT") {
      script.format = readList()[0];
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
