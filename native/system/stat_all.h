#pragma once

#include <algorithm>
#include <future>
#include <span>
#include <string>
#include <sys/stat.h>
#include <thread>
#include <vector>

namespace offlink {

// Device, inode, size, then the seconds and nanoseconds of the modification time and of the change time.
constexpr size_t kStatFieldCount = 7;

// Fills in a row of `fields` for each path, and leaves that of a missing file as it is.
inline void stat_all(const std::vector<std::string> &paths, std::span<double> fields) {
  constexpr size_t kLeastShare = 500, kMostThreads = 8;
  const size_t cores = std::clamp<size_t>(std::thread::hardware_concurrency(), 1, kMostThreads);
  const size_t share = std::max(kLeastShare, paths.size() / cores + 1);
  const auto fill = [&](size_t first) {
    for (size_t index = first; index < std::min(first + share, paths.size()); ++index) {
      struct stat status {};
      if (stat(paths[index].c_str(), &status) != 0) continue;
      const auto row = fields.subspan(index * kStatFieldCount, kStatFieldCount);
      std::ranges::copy(std::initializer_list<double>{double(status.st_dev), double(status.st_ino),
                                                      double(status.st_size), double(status.st_mtim.tv_sec),
                                                      double(status.st_mtim.tv_nsec), double(status.st_ctim.tv_sec),
                                                      double(status.st_ctim.tv_nsec)},
                        row.begin());
    }
  };
  // Where no thread can be started, its share is done here.
  std::vector<std::future<void>> others;
  for (size_t first = share; first < paths.size(); first += share)
    others.push_back(std::async(std::launch::async | std::launch::deferred, fill, first));
  fill(0);
  for (auto &other : others) other.get();
}

} // namespace offlink
