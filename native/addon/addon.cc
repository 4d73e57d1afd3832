// Converts between JavaScript values and the scanner and system calls. daemon/system/addon.ts
// declares the types.

#include "scanner/archive.h"
#include "scanner/bitcode.h"
#include "scanner/elf.h"
#include "scanner/folders.h"
#include "scanner/offload_binary.h"
#include "scanner/zstd.h"
#include "system/peer.h"
#include "system/spawn.h"
#include "system/stat_all.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <fcntl.h>
#include <malloc.h>
#include <memory>
#include <napi.h>
#include <sys/mman.h>
#include <system_error>
#include <unistd.h>

namespace offlink {
namespace {

using Arguments = const Napi::CallbackInfo &;

uint64_t to_size(const Napi::Value &value) {
  return static_cast<uint64_t>(std::max<int64_t>(0, value.As<Napi::Number>().Int64Value()));
}

int to_int(const Napi::Value &value) { return value.As<Napi::Number>().Int32Value(); }

std::string to_string(const Napi::Value &value) { return value.As<Napi::String>().Utf8Value(); }

template <typename Convert> auto to_vector(const Napi::Value &value, Convert convert) {
  const auto array = value.As<Napi::Array>();
  std::vector<std::invoke_result_t<Convert, Napi::Value>> items;
  for (uint32_t index = 0; index < array.Length(); ++index) items.push_back(convert(array.Get(index)));
  return items;
}

std::span<char> to_span(const Napi::Value &value) {
  auto bytes = value.As<Napi::Uint8Array>();
  return {reinterpret_cast<char *>(bytes.Data()), bytes.ByteLength()};
}

Source to_source(const Napi::Value &value) {
  const auto range = value.As<Napi::Object>();
  const Napi::Value origin = range.Get("origin");
  const uint64_t offset = to_size(range.Get("offset")), size = to_size(range.Get("size"));
  if (origin.IsNumber()) {
    if (to_int(origin) < 0) throw std::system_error(EBADF, std::generic_category());
    return {to_int(origin), offset, size};
  }
  return Source(to_span(origin)).slice(offset, size, "range");
}

Napi::Value to_buffer(Napi::Env env, const std::string &bytes) {
  return Napi::Buffer<char>::Copy(env, bytes.data(), bytes.size());
}

Napi::Array to_array(Napi::Env env, const auto &items, auto convert) {
  auto array = Napi::Array::New(env, items.size());
  uint32_t index = 0;
  for (const auto &item : items) array.Set(index++, convert(item));
  return array;
}

// Builds a JavaScript object in one expression.
struct Record {
  Napi::Object object;
  explicit Record(Napi::Env env) : object(Napi::Object::New(env)) {}
  Record &set(const char *key, const auto &value) {
    object.Set(key, value);
    return *this;
  }
};

Napi::Value to_value(Napi::Env env, const Symbols &symbols) {
  return Record(env).set("names", to_buffer(env, symbols.names)).set("flags", to_buffer(env, symbols.flags)).object;
}

// An object may have 50,000 sections, so only those that the caller asks for become values.
Napi::Value read_elf(Arguments info) {
  const Napi::Env env = info.Env();
  const Source source = to_source(info[0]);
  const auto wanted = info[1].As<Napi::Object>();
  const auto prefixes = to_vector(wanted.Get("prefixes"), to_string);
  const auto types = to_vector(wanted.Get("types"), to_size);

  const Elf elf(source);
  CopyBudget budget(source);
  auto sections = Napi::Array::New(env);
  for (size_t index = 0; index < elf.sections.size(); ++index) {
    const ElfSection &section = elf.sections[index];
    const std::string_view name = budget.spend(elf.name_of(section));
    const Source contents = elf.contents_of(section);
    const auto matches = [&](const std::string &prefix) { return name.starts_with(prefix); };
    if (std::ranges::count(types, section.type) == 0 && std::ranges::none_of(prefixes, matches)) continue;
    sections.Set(sections.Length(), Record(env)
                                        .set("index", index)
                                        .set("name", std::string(name))
                                        .set("type", section.type)
                                        .set("flags", section.flags)
                                        .set("offset", contents.start())
                                        .set("size", contents.size())
                                        .set("memorySize", section.size)
                                        .set("alignment", section.alignment)
                                        .set("link", section.link)
                                        .set("info", section.info)
                                        .set("entrySize", section.entry_size)
                                        .object);
  }
  return Record(env)
      .set("is64Bit", elf.is_64_bit)
      .set("isLittleEndian", elf.is_little_endian)
      .set("osAbi", elf.os_abi)
      .set("abiVersion", elf.abi_version)
      .set("type", elf.type)
      .set("machine", elf.machine)
      .set("flags", elf.flags)
      .set("sections", sections)
      .object;
}

Napi::Value read_elf_symbols(Arguments info) { return to_value(info.Env(), Elf(to_source(info[0])).symbols()); }

Napi::Value read_archive_members(Arguments info) {
  const Napi::Env env = info.Env();
  const Archive archive = read_archive(to_source(info[0]));
  const auto members = to_array(env, archive.members, [&](const ArchiveMember &member) {
    return Record(env).set("name", member.name).set("offset", member.offset).set("size", member.size).object;
  });
  return Record(env).set("isThin", archive.is_thin).set("members", members).object;
}

Napi::Value read_offload_entries(Arguments info) {
  const Napi::Env env = info.Env();
  return to_array(env, read_offload_binaries(to_source(info[0])), [&](const OffloadEntry &entry) {
    const auto strings = to_array(env, entry.strings, [&](const auto &pair) {
      return to_array(env, std::array{pair.first, pair.second}, std::identity());
    });
    return Record(env)
        .set("version", entry.version)
        .set("imageKind", entry.image_kind)
        .set("offloadKind", entry.offload_kind)
        .set("flags", entry.flags)
        .set("strings", strings)
        .set("offset", entry.offset)
        .set("size", entry.size)
        .object;
  });
}

Napi::Value read_bitcode_module(Arguments info) {
  const Napi::Env env = info.Env();
  const Bitcode bitcode = read_bitcode(to_source(info[0]), to_string(info[1]));
  return Record(env)
      .set("size", bitcode.size)
      .set("producer", bitcode.producer)
      .set("triple", bitcode.triple)
      .set("sectionNames", to_array(env, bitcode.section_names, std::identity()))
      .set("embedded", to_array(env, bitcode.embedded, [&](const auto &bytes) { return to_buffer(env, bytes); }))
      .object;
}

Napi::Value read_bitcode_function_list(Arguments info) {
  const Napi::Env env = info.Env();
  const BitcodeFunctions found = read_bitcode_functions(to_source(info[0]));
  const auto functions = to_array(env, found.functions, [&](const BitcodeFunction &function) {
    return Record(env).set("name", function.name).set("callingConvention", function.calling_convention).object;
  });
  return Record(env).set("functions", functions).set("attributes", found.attributes).object;
}

Napi::Value read_bitcode_symbol_table(Arguments info) {
  const std::optional<Symbols> symbols = read_bitcode_symbols(to_source(info[0]));
  return symbols ? to_value(info.Env(), *symbols) : info.Env().Undefined();
}

Napi::Value decode_zstd(Arguments info) {
  const Decoded decoded = zstd_decode(to_source(info[0]), to_span(info[1]));
  return Record(info.Env()).set("size", decoded.size).set("frameSize", decoded.frame_size).object;
}

Napi::Value encode_zstd(Arguments info) {
  const std::span<const char> input = to_span(info[0]);
  const size_t bound = zstd_encoded_bound(input.size());
  const auto output = std::make_unique_for_overwrite<char[]>(bound);
  return Napi::Buffer<char>::Copy(info.Env(), output.get(), zstd_encode(input, to_int(info[1]), {output.get(), bound}));
}

int checked(int result) {
  if (result < 0) throw std::system_error(errno, std::generic_category());
  return result;
}

Napi::Value spawn_child(Arguments info) {
  const auto options = info[0].As<Napi::Object>();
  const auto descriptors = to_vector(options.Get("descriptors"), to_int);
  const SpawnRequest request{.arguments = to_vector(options.Get("argv"), to_string),
                             .environment = to_vector(options.Get("environment"), to_string),
                             .directory = to_string(options.Get("cwd")),
                             .descriptors = {descriptors.at(0), descriptors.at(1), descriptors.at(2)},
                             .has_own_session = options.Get("hasOwnSession").ToBoolean()};
  return Napi::Number::New(info.Env(), spawn(request));
}

Napi::Value set_child_idle(Arguments info) {
  return Napi::Boolean::New(info.Env(), set_idle(to_int(info[0]), info[1].ToBoolean()));
}

Napi::Value reap_child(Arguments info) {
  const std::optional<int> status = reap(to_int(info[0]));
  return status ? Napi::Number::New(info.Env(), *status) : info.Env().Undefined();
}

Napi::Value stat_paths(Arguments info) {
  const auto paths = to_vector(info[0], to_string);
  auto fields = Napi::Float64Array::New(info.Env(), paths.size() * kStatFieldCount);
  stat_all(paths, {fields.Data(), fields.ElementLength()});
  return fields;
}

Napi::Value sift_folder_files(Arguments info) {
  const Napi::Env env = info.Env();
  const auto options = info[1].As<Napi::Object>();
  const auto marks = to_vector(options.Get("marks"), [](const Napi::Value &value) {
    const auto mark = value.As<Napi::Object>();
    const std::span<char> bytes = to_span(mark.Get("bytes"));
    return Mark{{bytes.begin(), bytes.end()}, to_size(mark.Get("reach"))};
  });
  const Sieve sieve{to_vector(options.Get("endings"), to_string), marks};
  const std::atomic_ref<char> stop(to_span(info[2]).front());
  const Findings found = sift_folder(to_string(info[0]), sieve, [&] { return stop.load() != 0; });
  const auto to_failure = [&](const Failure &failure) {
    return Record(env).set("path", failure.path).set("errno", -failure.error).object;
  };
  return Record(env)
      .set("files", to_array(env, found.files, std::identity()))
      .set("links", to_array(env, found.links, std::identity()))
      .set("failures", to_array(env, found.failures, to_failure))
      .object;
}

Napi::Value make_socket_pair(Arguments info) {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()));
  return to_array(info.Env(), ends, std::identity());
}

Napi::Value make_pipe(Arguments info) {
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC));
  return to_array(info.Env(), ends, std::identity());
}

Napi::Value make_memory_file(Arguments info) {
  return Napi::Number::New(info.Env(), checked(memfd_create("offlink", MFD_CLOEXEC)));
}

Napi::Value check_peer(Arguments info) { return Napi::Boolean::New(info.Env(), peer_is_same_user(to_int(info[0]))); }

Napi::Value trim_heap(Arguments info) {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
  return info.Env().Undefined();
}

// No C++ exception may leave the addon: it would end the daemon.
template <Napi::Value (*function)(Arguments)> Napi::Value guarded(Arguments info) {
  const auto failure = [&](const std::exception &cause, const char *code) {
    Napi::Error error = Napi::Error::New(info.Env(), cause.what());
    error.Set("code", code);
    return error;
  };
  try {
    return function(info);
  } catch (const Napi::Error &) {
    throw;
  } catch (const FormatError &error) {
    throw failure(error, "EFORMAT");
  } catch (const std::system_error &error) {
    throw failure(error, "ESYSTEM");
  } catch (const std::exception &error) {
    throw failure(error, "EINTERNAL");
  }
}

Napi::Object initialise(Napi::Env env, Napi::Object exports) {
  exports.Set("readElf", Napi::Function::New<guarded<read_elf>>(env));
  exports.Set("readElfSymbols", Napi::Function::New<guarded<read_elf_symbols>>(env));
  exports.Set("readArchive", Napi::Function::New<guarded<read_archive_members>>(env));
  exports.Set("readOffloadBinaries", Napi::Function::New<guarded<read_offload_entries>>(env));
  exports.Set("readBitcode", Napi::Function::New<guarded<read_bitcode_module>>(env));
  exports.Set("readBitcodeFunctions", Napi::Function::New<guarded<read_bitcode_function_list>>(env));
  exports.Set("readBitcodeSymbols", Napi::Function::New<guarded<read_bitcode_symbol_table>>(env));
  exports.Set("decodeZstd", Napi::Function::New<guarded<decode_zstd>>(env));
  exports.Set("encodeZstd", Napi::Function::New<guarded<encode_zstd>>(env));
  exports.Set("spawn", Napi::Function::New<guarded<spawn_child>>(env));
  exports.Set("setIdle", Napi::Function::New<guarded<set_child_idle>>(env));
  exports.Set("reap", Napi::Function::New<guarded<reap_child>>(env));
  exports.Set("statAll", Napi::Function::New<guarded<stat_paths>>(env));
  exports.Set("siftFolder", Napi::Function::New<guarded<sift_folder_files>>(env));
  exports.Set("socketPair", Napi::Function::New<guarded<make_socket_pair>>(env));
  exports.Set("pipe", Napi::Function::New<guarded<make_pipe>>(env));
  exports.Set("memoryFile", Napi::Function::New<guarded<make_memory_file>>(env));
  exports.Set("peerIsSameUser", Napi::Function::New<guarded<check_peer>>(env));
  exports.Set("trimHeap", Napi::Function::New<guarded<trim_heap>>(env));
  return exports;
}

} // namespace

NODE_API_MODULE(addon, initialise)

} // namespace offlink
