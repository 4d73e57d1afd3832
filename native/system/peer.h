#pragma once

#include <sys/socket.h>
#include <unistd.h>

namespace offlink {

// Whether the other end of a Unix socket runs as the same user as we do.
inline bool peer_is_same_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

} // namespace offlink
