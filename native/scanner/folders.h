#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace offlink {

// Passes a file whose first `size` bytes start with one of `starts` or hold one of `words`.
struct Sieve {
  size_t size;
  std::vector<std::string> starts;
  std::vector<std::string> words;

  bool passes(std::string_view bytes) const;
};

// A folder that could not be read to its end.
struct Failure {
  std::string path;
  int error;
};

// Paths from the root, each with a slash in front, in no order.
struct Findings {
  // Also those that could not be read, so that the caller meets the error itself.
  std::vector<std::string> files;
  std::vector<std::string> links;
  std::vector<Failure> failures;
};

// Looks into every regular file below `root`, on several threads. Follows no link.
Findings sift_folder(const std::string &root, const Sieve &sieve, const std::function<bool()> &is_stopped);

} // namespace offlink
