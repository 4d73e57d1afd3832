// Stands in for the CUDA and HIP runtimes, and prints each call. With -rdynamic, addresses show as names.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct wrapper {
  unsigned magic, version;
  const char *bundle;
  void *unused;
};

static intptr_t bundle_count;

static const char *at(const void *address) {
  Dl_info info;
  if (!address) return "null";
  return dladdr(address, &info) && info.dli_saddr == address ? info.dli_sname : "local";
}

#define RUNTIME(X)                                                                                                     \
  intptr_t __##X##RegisterFatBinary(const struct wrapper *w) {                                                         \
    printf(#X " bundle %x %u %.4s %s\n", w->magic, w->version, *w->bundle == 'P' ? "P" : w->bundle, at(w->unused));    \
    return ++bundle_count;                                                                                             \
  }                                                                                                                    \
  void __##X##RegisterFatBinaryEnd(intptr_t bundle) { printf(#X " end of %ld\n", bundle); }                            \
  void __##X##UnregisterFatBinary(intptr_t bundle) { printf(#X " unregister %ld\n", bundle); }                         \
  int __##X##RegisterFunction(intptr_t bundle, void *stub, char *device, char *name, int limit, void *a, void *b,      \
                              void *c, void *d, void *e) {                                                             \
    printf(#X " kernel %s in %ld: %s %s %d %d\n", name, bundle, at(stub), device, limit, a || b || c || d || e);       \
    return 0;                                                                                                          \
  }                                                                                                                    \
  void __##X##RegisterVar(intptr_t bundle, void *host, char *device, char *name, int is_extern, size_t size,           \
                          int is_constant, int is_global) {                                                            \
    printf(#X " variable %s in %ld: %s %s %d %zu %d %d\n", name, bundle, at(host), device, is_extern, size,            \
           is_constant, is_global);                                                                                    \
  }                                                                                                                    \
  void __##X##RegisterManagedVar(intptr_t bundle, void **pointer, void *value, char *name, size_t size,                \
                                 unsigned alignment) {                                                                 \
    printf(#X " managed %s in %ld: %s %s %zu %u\n", name, bundle, at(pointer), at(value), size, alignment);            \
    if (pointer) *pointer = memcpy(aligned_alloc(alignment, size), value, size);                                       \
  }                                                                                                                    \
  void __##X##RegisterSurface(intptr_t bundle, void *host, char *device, char *name, int type, int is_extern) {        \
    printf(#X " surface %s in %ld: %s %s %d %d\n", name, bundle, at(host), device, type, is_extern);                   \
  }                                                                                                                    \
  void __##X##RegisterTexture(intptr_t bundle, void *host, char *device, char *name, int type, int is_normalised,      \
                              int is_extern) {                                                                         \
    printf(#X " texture %s in %ld: %s %s %d %d %d\n", name, bundle, at(host), device, type, is_normalised, is_extern); \
  }                                                                                                                    \
  void __##X##PushCallConfiguration(void) {}                                                                           \
  void __##X##PopCallConfiguration(void) {}                                                                            \
  void X##LaunchKernel(void) {}

RUNTIME(cuda)
RUNTIME(hip)
