/** How GNU ld, gold, lld, mold and clang-nvlink-wrapper spell their options. */

export interface LinkerOption {
  /** Without dashes; a short option's long name, where it has one. Empty for an input file. */
  readonly name: string;
  readonly value: string | undefined;
  /** The one or two arguments that it was written as. */
  readonly words: readonly string[];
}

const LONG_NAMES: ReadonlyMap<string, string> = new Map(
  Object.entries({
    b: "format",
    e: "entry",
    i: "relocatable",
    l: "library",
    L: "library-path",
    o: "output",
    r: "relocatable",
    T: "script",
    u: "undefined",
    Ur: "relocatable",
    dT: "script",
    "default-script": "script",
    "(": "start-group",
    ")": "end-group",
  }),
);

const SHORT_WITH_VALUE = new Set("AabcefFGhIlLmOoPRTuYyz");

/** Their value may be the next argument, which is then no input file. */
const LONG_WITH_VALUE = new Set(
  `Map Tbss Tdata Ttext Ttext-segment Trodata-segment Tldata-segment arch architecture assert audit auxiliary
  call-graph-ordering-file chroot compress-debug-sections compress-sections dT default-script defsym depaudit
  dependency-file dynamic-linker dynamic-list emulation entry error-handling-script error-limit exclude-libs
  export-dynamic-symbol export-dynamic-symbol-list feature filler filter fini flavor format gpsize hash-size hash-style
  ignore-unresolved-symbol image-base init just-symbols keep-unique library library-path load-pass-plugin mllvm
  mri-script oformat opt-remarks-filename opt-remarks-format opt-remarks-passes orphan-handling out-implib output
  pack-dyn-relocs plugin plugin-opt remap-inputs remap-inputs-file reproduce require-defined retain-symbols-file
  rpath rpath-link rsp-quoting script section-ordering-file section-start shuffle-sections soname sort-section
  spare-dynamic-tags symbol-ordering-file sysroot task-link thinlto-cache-policy thread-count trace-symbol undefined
  undefined-glob unresolved-symbols version-exports-section version-script warn-backrefs-exclude wrap`.split(/\s+/),
);

/** Long flags that, written with one dash, look like a short option with its value attached. */
const LONG_FLAG =
  /^(lto-|ld-generated|e(h-frame|mit-|nable-|nd-|rror-|xecute-|xport-)|u(nique|se-|ndefined-)|b(uild-id|p-|ranch-|e8)|a(s-needed|llow-|pply-|ccept-|dd-)|c(all_shared|olor-|ref|heck-|opy-|all-graph)|f(atal-|ix-|orce-|ork|at-lto))/;

function longNameOf(name: string): string {
  return LONG_NAMES.get(name) ?? name;
}

function parseOption(word: string, next: string | undefined): LinkerOption {
  if (word.length < 2 || word[0] !== "-") return { name: "", value: word, words: [word] };
  const withNext = (name: string): LinkerOption => ({
    name,
    value: next,
    words: next === undefined ? [word] : [word, next],
  });

  const hasTwoDashes = word[1] === "-";
  const text = word.slice(hasTwoDashes ? 2 : 1);
  const equals = text.indexOf("=");
  const name = equals < 0 ? text : text.slice(0, equals);
  const value = equals < 0 ? undefined : text.slice(equals + 1);
  // With one dash and no "=", `-library` asks for libibrary and `-output` names the output "utput".
  const isLong =
    hasTwoDashes || LONG_FLAG.test(name) || (LONG_WITH_VALUE.has(name) && (equals >= 0 || !/^[lo]/.test(name)));
  const letter = text.charAt(0);
  if (!isLong && SHORT_WITH_VALUE.has(letter)) {
    const longName = longNameOf(letter);
    return text.length > 1 ? { name: longName, value: text.slice(1), words: [word] } : withNext(longName);
  }
  if (value === undefined && LONG_WITH_VALUE.has(name)) return withNext(longNameOf(name));
  return { name: longNameOf(name) || "-", value, words: [word] };
}

export function parseLinkerOptions(args: readonly string[]): LinkerOption[] {
  const options: LinkerOption[] = [];
  for (let index = 0; index < args.length; ) {
    const option = parseOption(args[index] ?? "", args[index + 1]);
    options.push(option);
    index += option.words.length;
  }
  return options;
}
