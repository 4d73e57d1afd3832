#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace offlink {

// The symbols that a linker sees in one file. The names travel as one string, since making a
// JavaScript value for each would cost more than reading them.
struct Symbols {
  enum Flag : uint8_t { Undefined = 1, Weak = 2, Hidden = 4, Common = 8 };

  std::string names; // each ends in a NUL
  std::string flags; // a byte per name

  void add(std::string_view name, unsigned symbol_flags) {
    names.append(name.substr(0, name.find('\0'))).push_back('\0');
    flags.push_back(static_cast<char>(symbol_flags));
  }
};

} // namespace offlink
