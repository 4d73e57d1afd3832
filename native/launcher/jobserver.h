#pragma once

#include <string>

namespace offlink {

// Takes up to `count` tokens that make's jobserver has free now, and returns how many it got.
// Both paths lead to its pipe. Tokens go back if a signal ends the launcher.
unsigned take_tokens(const std::string &read_path, const std::string &write_path, unsigned count);

void return_tokens();

} // namespace offlink
