#include "launcher/installation.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <unistd.h>
#include <vector>

namespace offlink {
namespace {

// Another user could plant a socket in a folder that is not ours alone.
bool make_private_folder(const std::string &path) {
  mkdir(path.c_str(), 0700);
  struct stat status {};
  return lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
         (status.st_mode & 077) == 0 && access(path.c_str(), W_OK) == 0;
}

// A container or chroot can share our runtime folder and yet see other files under the same paths.
// After newgrp, other files are readable and new ones get another group.
std::string file_system_view() {
  struct stat root {};
  stat("/", &root);
  std::vector<gid_t> groups(static_cast<size_t>(getgroups(0, nullptr)));
  groups.resize(static_cast<size_t>(std::max(0, getgroups(static_cast<int>(groups.size()), groups.data()))));
  groups.push_back(getegid());
  std::string view = read_link("/proc/self/ns/mnt") + std::to_string(root.st_dev) + ":" + std::to_string(root.st_ino);
  for (const gid_t group : groups) view += ":" + std::to_string(group);
  return view;
}

std::string daemon_name(const Installation &installation) {
  utsname system{};
  uname(&system);
  std::string identity = installation.build_id + '\n' + installation.daemon_script + '\n' + cache_folder() + '\n' +
                         system.nodename + '\n' + file_system_view();
  // A scheduler ends a job's processes with the job, and limits them to its share of the node.
  for (const char *job : {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"}) identity += '\n' + variable(job);
  std::array<char, 17> digits{};
  snprintf(digits.data(), digits.size(), "%016zx", std::hash<std::string>()(identity));
  return digits.data();
}

// Empty if the file cannot be read.
std::string first_line(const std::string &path) {
  const std::unique_ptr<FILE, int (*)(FILE *)> file(fopen(path.c_str(), "re"), fclose);
  std::string line;
  for (int next; file && (next = fgetc(file.get())) != EOF && next != '\n';) line.push_back(static_cast<char>(next));
  return line;
}

} // namespace

std::string variable(const char *name) {
  const char *value = getenv(name);
  return value ? value : "";
}

std::string read_link(const std::string &path) {
  std::array<char, PATH_MAX> target;
  const ssize_t size = readlink(path.c_str(), target.data(), target.size());
  return size < 0 ? "" : std::string(target.data(), static_cast<size_t>(size));
}

std::string working_folder() {
  std::error_code ignored;
  const auto path = std::filesystem::current_path(ignored);
  return std::filesystem::equivalent(path, ".", ignored) ? path.native() : "/proc/" + read_link("/proc/self") + "/cwd";
}

Installation Installation::locate() {
  const std::string root = std::filesystem::path(read_link("/proc/self/exe")).parent_path().parent_path();
  const std::string stamp_path = root + "/build/stamp";
  Installation installation;
  installation.build_id = first_line(stamp_path);
  if (installation.build_id.empty()) throw std::runtime_error("cannot read " + stamp_path + "; the launcher works only inside its package, so link to it and do not copy it");
  installation.node = first_line(root + "/build/node");
  if (access(installation.node.c_str(), X_OK) != 0) installation.node = "node";
  installation.daemon_script = root + "/dist/daemon/bundle/main.js";
  return installation;
}

std::string cache_folder() {
  std::string folder = variable("OFFLINK_CACHE_DIR");
  if (folder.empty() && variable("XDG_CACHE_HOME").starts_with('/')) folder = variable("XDG_CACHE_HOME") + "/offlink";
  if (folder.empty() && !variable("HOME").empty()) folder = variable("HOME") + "/.cache/offlink";
  if (folder.empty()) return "";
  // The name must not depend on whether the folder exists yet, nor on how it was spelled.
  std::error_code ignored;
  const auto absolute = std::filesystem::absolute(folder, ignored);
  const auto resolved = std::filesystem::weakly_canonical(absolute, ignored);
  folder = resolved.empty() ? absolute : resolved;
  if (folder.size() > 1 && folder.ends_with('/')) folder.pop_back();
  return folder;
}

std::optional<std::string> daemon_address(const Installation &installation) {
  constexpr size_t kLongestEnding = sizeof ".sock";
  const std::string runtime = variable("XDG_RUNTIME_DIR");
  const std::string name = daemon_name(installation);
  // Not TMPDIR: build tools give each job its own, and each would start a daemon.
  for (const std::string &folder : {runtime.empty() ? "" : runtime + "/offlink", "/tmp/offlink-" + std::to_string(geteuid())}) {
    const std::string address = folder + "/" + name;
    const bool fits = address.size() + kLongestEnding <= sizeof(sockaddr_un::sun_path);
    if (folder.starts_with('/') && fits && make_private_folder(folder)) return address;
  }
  return std::nullopt;
}

} // namespace offlink
