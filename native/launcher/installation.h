#pragma once

#include <optional>
#include <string>

namespace offlink {

// The offlink package that this launcher belongs to.
struct Installation {
  std::string node, daemon_script, build_id;

  static Installation locate();
};

// The variable's value, or an empty string.
std::string variable(const char *name);

// The target of a symbolic link, or an empty string.
std::string read_link(const std::string &path);

// A path by which another process reaches our working folder, even one that has been mounted
// over, or that lies below a folder which we may not enter.
std::string working_folder();

// Absolute. Empty where the environment names no place for a cache.
std::string cache_folder();

// Where this user's daemon for this cache folder, build, host, batch job and view of the file
// system lives, less the ending of its socket, lock or log. Nothing if no private folder is to be had.
std::optional<std::string> daemon_address(const Installation &installation);

} // namespace offlink
