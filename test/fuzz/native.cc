// The libFuzzer target for the parsers in native/. The first bytes of an input choose the parser.

#include "scanner/archive.h"
#include "scanner/bitcode.h"
#include "scanner/elf.h"
#include "scanner/offload_binary.h"
#include "wire/wire.h"

#include <array>
#include <sys/socket.h>
#include <unistd.h>

namespace offlink {
namespace {

// Any other exception is a finding.
void attempt(auto parse) {
  try {
    parse();
  } catch (const FormatError &) {
  }
}

void parse_file(const Source &source) {
  const std::string magic = source.read_up_to(0, 2);
  if (magic == "\x7f\x45") {
    attempt([&] {
      const Elf elf(source);
      for (const ElfSection &section : elf.sections) {
        elf.name_of(section);
        elf.contents_of(section);
      }
      elf.symbols();
    });
  } else if (magic == "!<") {
    attempt([&] { read_archive(source); });
  } else if (magic == "\x10\xff") {
    attempt([&] { read_offload_binaries(source); });
  } else if (magic == "BC" || magic == "\xde\xc0") {
    attempt([&] { read_bitcode(source, ".llvm.offloading"); });
    attempt([&] { read_bitcode_functions(source); });
    attempt([&] { read_bitcode_symbols(source); });
  }
}

// The input is a frame's body. A socket holds this much with nobody reading.
void parse_message(std::span<const char> body) {
  if (body.empty() || body.size() > 32768 || (body[0] & 0xf0) != 0x80) return;
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) abort();
  const std::array<uint8_t, 4> prefix{static_cast<uint8_t>(body.size()), static_cast<uint8_t>(body.size() >> 8)};
  if (write(ends[0], prefix.data(), prefix.size()) < 0 || write(ends[0], body.data(), body.size()) < 0) abort();
  close(ends[0]);
  try {
    const auto message = wire::Message::receive(ends[1]);
    if (!message) abort();
    message->string("type");
    message->strings("argv");
    message->number("status");
  } catch (const std::runtime_error &) {
  }
  close(ends[1]);
}

} // namespace
} // namespace offlink

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  offlink::parse_file(offlink::Source({data, size}));
  offlink::parse_message({data, size});
  return 0;
}
