#pragma once

#include <string>
#include <vector>

namespace offlink {

struct Outcome {
  enum Kind {
    Exit,
    // Become `command`, once the connection is closed.
    Exec,
    // The daemon went away, and the request can safely be made again.
    Lost,
    // The same, but the daemon is still there and says nothing.
    Silent,
    // The daemon has gone before it said anything else, so another is worth starting.
    Retired,
  } kind;
  int status = 0;
  std::vector<std::string> command = {};
};

// Relays our command line and context, then does what the daemon asks until it has finished.
Outcome converse(int socket, const std::vector<std::string> &argv, bool may_start_daemon);

} // namespace offlink
