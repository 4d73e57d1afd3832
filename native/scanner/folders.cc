#include "scanner/folders.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <dirent.h>
#include <fcntl.h>
#include <future>
#include <iterator>
#include <memory>
#include <string_view>
#include <sys/stat.h>
#include <thread>
#include <unistd.h>
#include <utility>

namespace offlink {
namespace {

constexpr size_t kMostThreads = 8;

struct CloseFolder {
  void operator()(DIR *folder) const { closedir(folder); }
};

// Some file systems leave the type out of their entries.
unsigned type_of(int folder, const dirent &entry) {
  if (entry.d_type != DT_UNKNOWN) return entry.d_type;
  struct stat status {};
  if (fstatat(folder, entry.d_name, &status, AT_SYMLINK_NOFOLLOW) != 0) return DT_REG;
  return IFTODT(status.st_mode);
}

// One thread's share of the work.
struct Sifter {
  const std::string &root;
  const Sieve &sieve;
  const std::function<bool()> &is_stopped;
  std::string buffer;
  Findings found = {};
  std::vector<std::string> subfolders = {};

  bool passes(int folder, const char *name) {
    const auto ends_name = [whole = std::string_view(name)](const std::string &ending) { return whole.ends_with(ending); };
    if (std::ranges::any_of(sieve.endings, ends_name)) return false;
    // Without O_NONBLOCK, a pipe put in the file's place would hang us.
    const int file = openat(folder, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0) return true;
    const ssize_t size = read(file, buffer.data(), buffer.size());
    close(file);
    if (size < 0) return true;
    const std::string_view start = std::string_view(buffer).substr(0, static_cast<size_t>(size));
    return std::ranges::any_of(
        sieve.marks, [&](const Mark &mark) { return start.substr(0, mark.reach).find(mark.bytes) != start.npos; });
  }

  // Returns the error that ended it early, or 0.
  int sift(const std::string &path) {
    const std::unique_ptr<DIR, CloseFolder> folder(opendir((root + path).c_str()));
    if (!folder) return errno;
    while (!is_stopped()) {
      errno = 0;
      const dirent *entry = readdir(folder.get());
      if (!entry) return errno;
      const std::string_view name = entry->d_name;
      if (name == "." || name == "..") continue;
      const auto add_to = [&](std::vector<std::string> &list) { list.push_back(path + '/' + entry->d_name); };
      const unsigned type = type_of(dirfd(folder.get()), *entry);
      if (type == DT_DIR) add_to(subfolders);
      else if (type == DT_LNK) add_to(found.links);
      else if (type == DT_REG && passes(dirfd(folder.get()), entry->d_name)) add_to(found.files);
    }
    return 0;
  }
};

template <typename T> void append(std::vector<T> &all, std::vector<T> &more) {
  std::ranges::move(more, std::back_inserter(all));
}

} // namespace

Findings sift_folder(const std::string &root, const Sieve &sieve, const std::function<bool()> &is_stopped) {
  size_t reach = 0;
  for (const Mark &mark : sieve.marks) reach = std::max(reach, mark.reach);
  const size_t cores = std::clamp<size_t>(std::thread::hardware_concurrency(), 1, kMostThreads);
  Findings all;
  // The threads share out the folders of one depth at a time.
  for (std::vector<std::string> deeper = {""}; !deeper.empty() && !is_stopped();) {
    const std::vector<std::string> folders = std::exchange(deeper, {});
    std::atomic<size_t> next = 0;
    const auto work = [&] {
      Sifter sifter{root, sieve, is_stopped, std::string(reach, '\0')};
      for (size_t index = next++; index < folders.size(); index = next++) {
        if (const int error = sifter.sift(folders[index])) sifter.found.failures.push_back({folders[index], error});
      }
      return sifter;
    };
    // The first share is done here, as is any for which no thread can be started.
    std::vector<std::future<Sifter>> shares;
    shares.push_back(std::async(std::launch::deferred, work));
    while (shares.size() < std::min(cores, folders.size()))
      shares.push_back(std::async(std::launch::async | std::launch::deferred, work));
    for (auto &share : shares) {
      Sifter done = share.get();
      append(all.files, done.found.files);
      append(all.links, done.found.links);
      append(all.failures, done.found.failures);
      append(deeper, done.subfolders);
    }
  }
  return all;
}

} // namespace offlink
