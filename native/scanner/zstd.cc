#include "scanner/zstd.h"

#include <dlfcn.h>
#include <memory>

namespace offlink {
namespace {

constexpr int kCompressionLevel = 100;
constexpr int kLongDistanceMatching = 160;
constexpr uint64_t kSpareInput = 4096;

// The layout of both ZSTD_inBuffer and ZSTD_outBuffer.
struct Cursor {
  const char *data;
  size_t size;
  size_t position = 0;
};

// From the stable API of 1.4. It is bound on first use, so that building needs no headers.
template <typename Result, typename... Arguments> Result call(const char *name, Arguments... arguments) {
  static void *const library = dlopen("libzstd.so.1", RTLD_NOW);
  void *const address = library ? dlsym(library, name) : nullptr;
  if (!address) throw std::runtime_error("compressed device code needs libzstd.so.1, of version 1.4 or later");
  return reinterpret_cast<Result (*)(Arguments...)>(address)(arguments...);
}

auto new_context(const char *create, const char *free) {
  const auto release = [free](void *context) { call<size_t>(free, context); };
  std::unique_ptr<void, decltype(release)> context(call<void *>(create), release);
  if (!context) throw std::bad_alloc();
  return context;
}

const char *error_in(size_t result) {
  return call<unsigned>("ZSTD_isError", result) ? call<const char *>("ZSTD_getErrorName", result) : nullptr;
}

size_t checked(size_t result) {
  if (const char *error = error_in(result)) throw std::runtime_error(std::string("zstd: ") + error);
  return result;
}

} // namespace

Decoded zstd_decode(const Source &source, std::span<char> output) {
  const auto context = new_context("ZSTD_createDCtx", "ZSTD_freeDCtx");
  Cursor out{output.data(), output.size()};
  for (uint64_t at = 0; out.position < out.size;) {
    // This is nearly always a whole frame where all of it is wanted, which libzstd then decodes with no copy.
    const std::string chunk = source.read_up_to(at, output.size() + kSpareInput);
    Cursor in{chunk.data(), chunk.size()};
    const size_t before = out.position;
    const auto result = call<size_t>("ZSTD_decompressStream", context.get(), &out, &in);
    if (const char *error = error_in(result)) source.fail(std::string("corrupt zstd data: ") + error, 0);
    at += in.position;
    if (result == 0) return {out.position, at};
    if (chunk.empty() && out.position == before) source.fail("corrupt zstd data: it is cut short", 0);
  }
  return {out.position, 0};
}

size_t zstd_encoded_bound(size_t size) { return checked(call<size_t>("ZSTD_compressBound", size)); }

size_t zstd_encode(std::span<const char> input, int level, std::span<char> output) {
  const auto context = new_context("ZSTD_createCCtx", "ZSTD_freeCCtx");
  checked(call<size_t>("ZSTD_CCtx_setParameter", context.get(), kLongDistanceMatching, 1));
  checked(call<size_t>("ZSTD_CCtx_setParameter", context.get(), kCompressionLevel, level));
  return checked(call<size_t>("ZSTD_compress2", context.get(), output.data(), output.size(), input.data(), input.size()));
}

} // namespace offlink
