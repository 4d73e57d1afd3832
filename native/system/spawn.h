#pragma once

#include <array>
#include <optional>
#include <string>
#include <sys/types.h>
#include <vector>

namespace offlink {

struct SpawnRequest {
  // The first is the program's path, which is not searched for.
  std::vector<std::string> arguments;
  std::vector<std::string> environment;
  std::string directory;
  // The child's standard input, output and error. Each must be above 2.
  std::array<int, 3> descriptors;
  // Leads a session too, whose priority can then be set apart from ours.
  bool has_own_session;
};

// Starts a child that leads its own process group and dies with the calling thread. Node's own
// spawn copies the page tables, which blocks the event loop for longer the more memory it holds.
pid_t spawn(const SpawnRequest &request);

// An idle process runs only when a core has nothing else to do. The way back takes privilege.
bool set_idle(pid_t pid, bool is_idle);

// The wait status of a child that has ended, or nothing while it runs.
std::optional<int> reap(pid_t pid);

} // namespace offlink
