import { cacheKey } from "../cache/cache.js";
import { Workbench } from "../device/workbench.js";
import type { Workshop } from "../device/workshop.js";
import { SectionType } from "../images/elf.js";
import { ElfEditor } from "../images/elf-editor.js";
import { OFFLOAD_SECTION } from "../images/offload-binary.js";
import { required } from "../system/collections.js";
import { currentState } from "../system/fingerprint.js";
import type { Bundle } from "./bundles.js";
import { HANDLE_SECTION, PAYLOAD_SECTIONS, type Registration, registrationSource } from "./registration-source.js";

/** The name that the stock wrapper's object has in symbol tables. */
const SOURCE_NAME = "offload.wrapper.module";
const FLAGS = [
  "--no-default-config",
  "-c",
  "-O1",
  "-fPIC",
  "-ffreestanding",
  "-fno-ident",
  "-fno-addrsig",
  "-fasynchronous-unwind-tables",
];

/** The registration code for any images of one kind. Only the first link with a toolchain compiles it. */
export async function wrapperTemplate(
  registration: Registration,
  hostTriple: string | undefined,
  shop: Workshop,
): Promise<Uint8Array> {
  const { toolchain, cache, signal, env } = shop;
  const source = registrationSource(registration, toolchain);
  const compile = async (bench: Workbench): Promise<{ object: Uint8Array }> => {
    bench.write(SOURCE_NAME, [Buffer.from(source)]);
    const target = hostTriple ? [`--target=${hostTriple}`] : [];
    await bench.run([toolchain.clang, ...FLAGS, ...target, "-x", "c", SOURCE_NAME, "-o", "wrapper.o"], bench.folder);
    return { object: bench.read("wrapper.o") };
  };
  // The user's variables could change the flags.
  const quietShop = { ...shop, env: { LD_LIBRARY_PATH: env.LD_LIBRARY_PATH }, echo: () => {} };
  const key = cacheKey("wrapper template", currentState(toolchain.clang), hostTriple, source);
  return (await cache.obtain(key, signal, () => Workbench.use(quietShop, compile))).value.object;
}

export interface WrapOptions {
  readonly isRelocatable: boolean;
  /** The symbols by which objects of HIP's older driver refer to the bundle and its handle. */
  readonly bundleSymbols: readonly string[];
}

export function wrapBundle(template: Uint8Array, bundle: Bundle, options: WrapOptions): Uint8Array[] {
  const object = new ElfEditor(template);
  const payload = object.section(PAYLOAD_SECTIONS[bundle.kind]);
  object.replaceContents(payload, bundle.pieces);
  if (bundle.kind === "openmp") {
    object.moveReferences(payload, (placeholder) => required(bundle.imageBounds[placeholder]));
    object.setType(payload, SectionType.offloading);
    // A `-r` link removes the section of this name, where its inputs' device code lies.
    if (options.isRelocatable) object.renameSection(payload, `${OFFLOAD_SECTION}.relocatable`);
  }
  for (const name of bundle.kind === "hip" ? options.bundleSymbols : []) {
    object.addSymbol(name, name.startsWith("__hip_fatbin") ? payload : object.section(HANDLE_SECTION));
  }
  return object.finish();
}
