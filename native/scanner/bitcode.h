#pragma once

#include "scanner/source.h"
#include "scanner/symbols.h"

#include <optional>
#include <vector>

namespace offlink {

struct Bitcode {
  // Another bitcode file may follow, since `ld -r` joins sections with no framing.
  uint64_t size = 0;
  std::string producer, triple;
  std::vector<std::string> section_names;
  // The initialisers of the variables in the section that was asked for.
  std::vector<std::string> embedded;
};

// Walks the module's own records and skips its functions. Embedded data is an array of operands
// that starts at any bit, so it has no file offset and is copied out.
Bitcode read_bitcode(const Source &source, std::string_view embedded_section);

struct BitcodeFunction {
  std::string name;
  uint64_t calling_convention;
};

struct BitcodeFunctions {
  // Those with a body and a calling convention other than C's, which is what marks a kernel.
  std::vector<BitcodeFunction> functions;
  // The attribute groups, a byte per value. A string attribute reads as key, NUL, value, NUL.
  std::string attributes;
};

BitcodeFunctions read_bitcode_functions(const Source &source);

// From the symbol table that LLVM stores for linkers. A file need not have one.
std::optional<Symbols> read_bitcode_symbols(const Source &source);

} // namespace offlink
