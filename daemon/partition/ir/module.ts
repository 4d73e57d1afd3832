/** Reads a module's text into a summary, for planning, and templates, for making partitions. */

import { basename } from "node:path";
import { digestOf } from "../../system/bytes.js";
import { required } from "../../system/collections.js";
import { NeedsWholeProgram } from "../../system/errors.js";
import { isUnstable, stablePartOf } from "../names.js";
import { type Global, type GlobalFacts, parseGlobal } from "./globals.js";
import { type ModuleFlag, type NamedMetadata, readNamedMetadata } from "./metadata.js";
import { moduleSource, outlineOf } from "./outline.js";
import { callsIndirectly, isForHost, takesAddress } from "./pointers.js";
import { type ModuleLines, SYMBOL, splitModule } from "./syntax.js";
import { type ModuleText, type Template, TemplateBuilder } from "./templates.js";

export interface Entity extends GlobalFacts {
  readonly definition: Template | null;
  /** Null for a local function, which no other partition ever names. */
  readonly declaration: Template | null;
  /** The list that keeps it alive, `llvm.used` or `llvm.compiler.used`, or empty. */
  readonly keptBy: string;
  readonly inlining: "never" | "always" | "";
  readonly isNeverOptimised: boolean;
  readonly callsIndirectly: boolean;
  /** What it uses other than by calling, of all that may be a function. */
  readonly addressed: readonly number[];
  /** A string that the back end reads, and so needs in the same module. */
  readonly isReadByBackEnd: boolean;
  readonly hasUnstableName: boolean;
  /** Of its name less what an edit changes. */
  readonly nameHash: number;
}

export interface Structor {
  readonly list: "llvm.global_ctors" | "llvm.global_dtors";
  readonly priority: number;
  readonly function: number;
  /** It runs only if this module's copy of that entity is the one linked. -1 for none. */
  readonly associated: number;
}

export interface ModuleSummary {
  readonly target: string;
  /** Of the source file's name, which keeps a file's kernels together wherever it is checked out. */
  readonly nameHash: number;
  readonly flags: readonly ModuleFlag[];
  readonly notes: NamedMetadata["notes"];
  readonly entities: readonly Entity[];
  readonly structors: readonly Structor[];
}

const STRUCTOR = new RegExp(`\\{ i32 (\\d+), [^@}]*(${SYMBOL.source})(?:[^@}]*(${SYMBOL.source}))?`, "g");
/** Libraries that are built for every NVIDIA GPU, as the OpenMP runtime is, ask the back end which one it compiles for. */
const REFLECTION = /^(__nvvm_reflect|llvm\.nvvm\.reflect)/;
const REFLECTION_KEY = ' x i8] c"__CUDA_';
const STRUCTOR_SECTION = /^\.((pre)?init_array|fini_array|[cd]tors)/;

function hashOf(name: string): number {
  return Number.parseInt(digestOf(name).slice(0, 8), 16);
}

export function isLocal({ linkage }: GlobalFacts): boolean {
  return linkage === "internal" || linkage === "private";
}

function refuseUnsafe({ facts: { name, linkage, section }, definition }: Global): void {
  const refuse = (what: string): never => {
    throw new NeedsWholeProgram(what);
  };
  if (linkage === "appending") refuse(`${name} has ${linkage} linkage`);
  if (name.startsWith("\x01") || name.includes("__offlink_")) refuse(`it has a symbol named ${name}`);
  if (/^llvm\.(public\.)?type\./.test(name)) refuse("it has type tests, which need every vtable of the program");
  if (/^__(start|stop)_/.test(name)) refuse(`it uses ${name}, and so the order of a whole section`);
  if (STRUCTOR_SECTION.test(section)) refuse(`${name} is in ${section}, whose order matters`);
  if (definition?.includes("blockaddress(")) refuse(`${name} takes the address of a label`);
}

class ModuleReader {
  private readonly globals: Global[];
  private readonly indexes: Map<string, number>;
  private readonly builder: TemplateBuilder;
  private readonly metadata: NamedMetadata;
  private readonly keptBy = new Map<number, string>();
  private readonly structors: Structor[] = [];
  private readonly namesakes = new Map<string, number>();
  private readonly isHost: boolean;
  private readonly reflects: boolean;

  constructor(
    private readonly lines: ModuleLines,
    digest: string,
  ) {
    const isList = (text: string): boolean => /^@llvm\.((compiler\.)?used|global_[cd]tors) /.test(text);
    this.globals = lines.globals.filter((text) => !isList(text)).map(parseGlobal);
    this.indexes = new Map(this.globals.map(({ reference }, index) => [reference, index]));
    this.builder = new TemplateBuilder(lines.definitions, this.indexes, digest);
    this.isHost = isForHost(lines);
    this.reflects = this.globals.some(({ facts }) => REFLECTION.test(facts.name));
    for (const text of lines.globals.filter(isList)) this.readList(text);

    const debugOwners = this.globals.flatMap(({ reference, facts, definition }) =>
      facts.kind === "variable"
        ? [...(definition ?? "").matchAll(/, !dbg (!\d+)/g)].map(([, node = ""]) => [node, reference] as const)
        : [],
    );
    this.metadata = readNamedMetadata(lines, new Map(debugOwners));
  }

  read(): { summary: ModuleSummary; text: ModuleText } {
    const entities = this.globals.map((global, index) => this.readEntity(global, index));
    if (this.metadata.unownedDebugEntries.length > 0) entities.push(this.unownedDebugInfo(entities.length));
    const { target, sourceFile } = this.lines;
    const { flags, notes } = this.metadata;
    const summary = {
      target,
      nameHash: hashOf(basename(sourceFile)),
      flags,
      notes,
      entities,
      structors: this.structors,
    };
    return { summary, text: this.builder.finish() };
  }

  private readList(text: string): void {
    const indexOf = (reference: string | undefined): number => this.indexes.get(reference ?? "") ?? -1;
    const list = text.slice(1, text.indexOf(" "));
    if (list === "llvm.global_ctors" || list === "llvm.global_dtors") {
      for (const [, priority, callee, associated] of text.matchAll(STRUCTOR)) {
        this.structors.push({
          list,
          priority: Number(priority),
          function: indexOf(callee),
          associated: indexOf(associated),
        });
      }
    } else {
      for (const [reference] of text.matchAll(new RegExp(SYMBOL, "g"))) this.keptBy.set(indexOf(reference), list);
    }
  }

  private kindOf({ facts, reference }: Global): Entity["kind"] {
    if (facts.kind !== "function" || isLocal(facts)) return facts.kind;
    // LLVM 19 marks NVIDIA's kernels with an annotation, and nothing but the name marks the host's.
    const isAnnotated = this.metadata.entries
      .get(reference)
      ?.some(({ node }) => this.lines.definitions.get(node)?.includes('!"kernel", i32 1'));
    return isAnnotated || (this.isHost && facts.name.startsWith("__omp_offloading_")) ? "kernel" : "function";
  }

  private nameHashOf(name: string): number {
    const stable = stablePartOf(name);
    const count = this.namesakes.get(stable) ?? 0;
    this.namesakes.set(stable, count + 1);
    return hashOf(`${count} ${stable}`);
  }

  private readEntity(global: Global, index: number): Entity {
    refuseUnsafe(global);
    const { facts, reference, declaration, attributeGroup } = global;
    const kind = this.kindOf(global);
    const text = global.definition;
    const entries = this.metadata.entries.get(reference) ?? [];
    const attributes = this.lines.definitions.get(attributeGroup ?? "")?.replace(/"[^"]*"/g, "") ?? "";

    const addressed = new Set<number>();
    const onSymbol = (used: number, end: number): void => {
      if (takesAddress(global, required(this.globals[used]), end, this.isHost)) addressed.add(used);
    };
    const isNamedElsewhere = kind !== "alias" && (kind !== "function" || !isLocal(facts));
    return {
      ...facts,
      kind,
      comdat: this.lines.unmergedComdats.has(facts.comdat) ? "" : facts.comdat,
      definition: text === undefined ? null : this.builder.build(index, text, entries, onSymbol),
      declaration: isNamedElsewhere
        ? this.builder.build(
            index,
            declaration,
            entries.filter(({ unit }) => !unit),
          )
        : null,
      keptBy: this.keptBy.get(index) ?? "",
      inlining: attributes.includes(" noinline ") ? "never" : attributes.includes(" alwaysinline ") ? "always" : "",
      isNeverOptimised: attributes.includes(" optnone "),
      callsIndirectly: callsIndirectly(global),
      addressed: [...addressed],
      isReadByBackEnd: this.reflects && facts.isConstant && isLocal(facts) && Boolean(text?.includes(REFLECTION_KEY)),
      hasUnstableName: isUnstable(facts.name),
      nameHash: text === undefined ? 0 : this.nameHashOf(facts.name),
    };
  }

  private unownedDebugInfo(index: number): Entity {
    const entries = this.metadata.unownedDebugEntries;
    return {
      ...{
        name: "",
        kind: "debug-info",
        linkage: "private",
        visibility: "",
        isDsoLocal: true,
        comdat: "",
        unnamedAddress: "",
      },
      ...{ isConstant: false, addressSpace: 0, section: "", declaration: null, keptBy: "", nameHash: 0, addressed: [] },
      ...{ inlining: "", isNeverOptimised: false, callsIndirectly: false, hasUnstableName: false },
      ...{ alignment: 0, isReadByBackEnd: false },
      definition: { ...this.builder.build(index, "", entries), size: 100 * entries.length },
    };
  }
}

export function readModule(text: Uint8Array): { summary: ModuleSummary; text: ModuleText } {
  const source = moduleSource(text);
  const debugDigest = /!(Generic)?DI/.test(source) ? outlineOf(source).digest : "";
  return new ModuleReader(splitModule(source), debugDigest).read();
}
