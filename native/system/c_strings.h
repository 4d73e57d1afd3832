#pragma once

#include <string>
#include <vector>

namespace offlink {

// The null-terminated array that exec takes. It points into `strings`.
inline std::vector<char *> c_strings(const std::vector<std::string> &strings) {
  std::vector<char *> pointers;
  for (const std::string &text : strings) pointers.push_back(const_cast<char *>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

} // namespace offlink
