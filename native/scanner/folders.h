#pragma once

#include <functional>
#include <string>
#include <vector>

namespace offlink {

// Bytes that stand somewhere within a file's first `reach`.
struct Mark {
  std::string bytes;
  size_t reach;
};

// A file passes if its name has none of the endings, and its start has one of the marks.
struct Sieve {
  std::vector<std::string> endings;
  std::vector<Mark> marks;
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

// Finds the regular files below `root` that pass, on several threads. Follows no link.
Findings sift_folder(const std::string &root, const Sieve &sieve, const std::function<bool()> &is_stopped);

} // namespace offlink
