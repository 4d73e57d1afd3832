/**
 * The C source of the code that registers a program's images with its runtime at start-up. It is
 * compiled once with a placeholder where the images go, and the object is kept in the cache.
 */

import { OFFLOAD_SECTION } from "../images/offload-binary.js";
import { ENTRY_SECTIONS } from "../inputs/scan.js";
import type { Release } from "../toolchain/releases.js";

export type WrappedKind = "openmp" | "cuda" | "hip";

export interface Registration {
  readonly kind: WrappedKind;
  readonly imageCount: number;
  /** HIP's managed variables whose entries are too narrow to hold their pointer. */
  readonly managedVariables: readonly string[];
}

export const PAYLOAD_SECTIONS: Readonly<Record<WrappedKind, string>> = {
  openmp: OFFLOAD_SECTION,
  cuda: ".nv_fatbin",
  hip: ".hip_fatbin",
};
export const HANDLE_SECTION = ".bss.offload.handle";

export function isWrappedKind(kind: string): kind is WrappedKind {
  return Object.hasOwn(PAYLOAD_SECTIONS, kind);
}

export function entrySectionOf(kind: WrappedKind, release: Release): string {
  return ENTRY_SECTIONS[release.hasUnifiedEntries ? "unified" : kind];
}

const WIDE_ENTRY = `
  unsigned long reserved;
  unsigned short version, kind;
  unsigned flags;
  void *address;
  const char *name;
  unsigned long size, data;
  void *auxiliary;`;

const NARROW_ENTRY = `
  void *address;
  const char *name;
  unsigned long size;
  unsigned flags, data;`;

/** The compiler puts an entry for each kernel and variable in one section, which the linker brackets. */
function entryTable(kind: WrappedKind, release: Release): string {
  const section = entrySectionOf(kind, release);
  return `
struct entry {${release.hasWideEntries ? WIDE_ENTRY : NARROW_ENTRY}
};

/* Hidden, so that each shared library sees only its own entries. */
extern struct entry entries_begin[] __asm__("__start_${section}") __attribute__((visibility("hidden")));
extern struct entry entries_end[] __asm__("__stop_${section}") __attribute__((visibility("hidden")));
/* The linker defines those two only if the section exists, and a program may have no entry. */
__asm__(".pushsection ${section},\\"awR\\",%progbits\\n.balign 8\\n__dummy.${section}:\\n.popsection");

int atexit(void (*)(void));
`;
}

/** Byte 2n of the placeholder stands for the start of image n, and byte 2n + 1 for its end. */
function openMpSource(release: Release, imageCount: number): string {
  const records = Array.from(
    { length: imageCount },
    (_, n) => `{payload + ${2 * n}, payload + ${2 * n + 1}, entries_begin, entries_end}`,
  );
  return `${entryTable("openmp", release)}
static const char payload[${2 * imageCount}] __asm__(".omp_offloading.device_image")
    __attribute__((section("${PAYLOAD_SECTIONS.openmp}"), aligned(8))) = {1};

static const struct image {
  const char *begin, *end;
  struct entry *entries_begin, *entries_end;
} images[] __asm__(".omp_offloading.device_images") = {${records.join(", ")}};

static const struct descriptor {
  int image_count;
  const struct image *images;
  struct entry *entries_begin, *entries_end;
} descriptor __asm__(".omp_offloading.descriptor") = {${imageCount}, images, entries_begin, entries_end};

void __tgt_register_lib(const struct descriptor *);
void __tgt_unregister_lib(const struct descriptor *);

static void unregister_images(void) { __tgt_unregister_lib(&descriptor); }

__attribute__((constructor(101))) static void register_images(void) {
  __tgt_register_lib(&descriptor);
  atexit(unregister_images);
}
`;
}

/** `name` has a character for each byte. */
function stringLiteral(name: string): string {
  return `"${name.replace(/[^\w.]/g, (byte) => `\\${byte.charCodeAt(0).toString(8).padStart(3, "0")}`)}"`;
}

/** The entry for `x` gives the address of `x.managed`, its first value. `x` itself is the pointer to set. */
function managedTable(names: readonly string[]): string {
  const declarations = names.map(
    (name, n) => `extern char pointer${n}[] __asm__(${stringLiteral(name)}) __attribute__((weak));
extern char value${n}[] __asm__(${stringLiteral(`${name}.managed`)}) __attribute__((weak));`,
  );
  return `${declarations.join("\n")}
static const struct managed {
  void *pointer, *value;
} managed[] __asm__(".hip.managed_variables") = {${names.map((_, n) => `{pointer${n}, value${n}}, `).join("")}{0, 0}};`;
}

function fatBinarySource(kind: "cuda" | "hip", release: Release, managedVariables: readonly string[]): string {
  const isHip = kind === "hip";
  return `${entryTable(kind, release)}
#define IS_HIP ${Number(isHip)}
#define HAS_WIDE_ENTRIES ${Number(release.hasWideEntries)}

/* The offsets in a HIP bundle are multiples of 4096, so that the runtime can map each image. */
static const char payload[1] __asm__(".fatbin_image")
    __attribute__((section("${PAYLOAD_SECTIONS[kind]}"), aligned(${isHip ? 4096 : 16}))) = {1};

static struct wrapper {
  unsigned magic, version;
  const char *payload;
  void *unused;
} wrapper __asm__(".fatbin_wrapper") __attribute__((section("${isHip ? ".hipFatBinSegment" : ".nvFatBinSegment"}"), aligned(8))) = {
    ${isHip ? "0x48495046" : "0x466243b1"}, 1, payload, 0};

/* Objects of HIP's older driver share the handle, and whoever unregisters it first clears it. */
static void **volatile handle __asm__(".${kind}.binary_handle") __attribute__((section("${HANDLE_SECTION}")));

void **__${kind}RegisterFatBinary(struct wrapper *);
void __cudaRegisterFatBinaryEnd(void **);
void __${kind}UnregisterFatBinary(void **);
int __${kind}RegisterFunction(void **, void *, const char *, const char *, int, void *, void *, void *, void *, int *);
void __${kind}RegisterVar(void **, void *, const char *, const char *, int, unsigned long, int, int);
void __${kind}RegisterManagedVar(void **, void *, void *, const char *, unsigned long, int);
void __hipRegisterSurface(void **, void *, const char *, const char *, int, int);
void __hipRegisterTexture(void **, void *, const char *, const char *, int, int, int);

enum { VARIABLE, MANAGED, SURFACE, TEXTURE };
${release.hasWideEntries ? "" : managedTable(isHip ? managedVariables : [])}

/* No name of ours may be one that a managed variable could have. */
static void register_entry(const struct entry *) __asm__(".${kind}.globals_reg");
static void register_images(void) __asm__(".${kind}.fatbin_reg");
static void unregister_images(void) __asm__(".${kind}.fatbin_unreg");

static void register_entry(const struct entry *e) {
  const int type = e->flags & 7, is_extern = e->flags >> 3 & 1, is_constant = e->flags >> 4 & 1;
#if HAS_WIDE_ENTRIES
  if (e->kind != ${isHip ? release.hipKindCode : 2}) return;
#endif
  if (e->size == 0) __${kind}RegisterFunction(handle, e->address, e->name, e->name, -1, 0, 0, 0, 0, 0);
  else if (type == VARIABLE) __${kind}RegisterVar(handle, e->address, e->name, e->name, is_extern, e->size, is_constant, 0);
#if HAS_WIDE_ENTRIES
  else if (type == MANAGED) __${kind}RegisterManagedVar(handle, e->auxiliary, e->address, e->name, e->size, (int)e->data);
#else
  else if (type == MANAGED) {
    /* The entry has no alignment either, but the first value is aligned at least as strictly. */
    const unsigned long bits = (unsigned long)e->address | 4096;
    for (unsigned long n = 0; n + 1 < sizeof managed / sizeof *managed; ++n)
      if (managed[n].value == e->address && !is_extern)
        __${kind}RegisterManagedVar(handle, managed[n].pointer, e->address, e->name, e->size, (int)(bits & -bits));
  }
#endif
#if IS_HIP
  else if (type == SURFACE) __hipRegisterSurface(handle, e->address, e->name, e->name, (int)e->data, is_extern);
  else if (type == TEXTURE) __hipRegisterTexture(handle, e->address, e->name, e->name, (int)e->data, e->flags >> 5 & 1, is_extern);
#endif
}

static void unregister_images(void) {
  if (handle) __${kind}UnregisterFatBinary(handle);
  handle = 0;
}

__attribute__((constructor(101))) static void register_images(void) {
  handle = __${kind}RegisterFatBinary(&wrapper);
  for (const struct entry *e = entries_begin; e < entries_end; ++e) register_entry(e);
#if !IS_HIP
  __cudaRegisterFatBinaryEnd(handle);
#endif
  atexit(unregister_images);
}
`;
}

export function registrationSource({ kind, imageCount, managedVariables }: Registration, release: Release): string {
  return kind === "openmp" ? openMpSource(release, imageCount) : fatBinarySource(kind, release, managedVariables);
}
