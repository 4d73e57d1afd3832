#pragma once

#include "launcher/descriptor.h"
#include "launcher/installation.h"

namespace offlink {

// A connection to the daemon at `address`, if one runs and is our own.
Descriptor connect_to_daemon(const std::string &address);

// The same, but starts the daemon where none runs.
Descriptor connect_or_start(const Installation &installation, const std::string &address);

// Tells a daemon's socket from its successor's. 0 if there is none.
ino_t socket_inode(const std::string &address);

// Frees the address of a stuck daemon, so that only the clients that already wait lose time to it.
// If it wakes, it finds its socket gone and leaves.
void abandon_daemon(const std::string &address, ino_t socket);

// The daemon's code in a child process that serves one connection.
class Child {
public:
  explicit Child(const Installation &installation);
  // Waits for the child, so that nothing is left running.
  ~Child();

  Descriptor connection;

private:
  pid_t pid_;
};

} // namespace offlink
