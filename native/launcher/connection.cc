#include "launcher/connection.h"

#include "launcher/allowances.h"
#include "system/c_strings.h"
#include "system/peer.h"

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <system_error>

namespace offlink {
namespace {

// The daemon speaks every few seconds while it works, so a longer silence means that it is stuck.
constexpr timeval kLongestSilence{.tv_sec = 20, .tv_usec = 0};
constexpr useconds_t kLongestBackoff = 2'000'000;

sockaddr_un socket_address(const std::string &address) {
  sockaddr_un result{.sun_family = AF_UNIX, .sun_path = {}};
  (address + ".sock").copy(result.sun_path, sizeof result.sun_path - 1);
  return result;
}

Descriptor new_socket() { return Descriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)); }

// Gives the new process `descriptors` as 0, 1, 2 and so on, and nothing else: a build tool waits
// until the last holder of its pipes has closed them.
void keep_only(std::vector<int> descriptors) {
  const int count = static_cast<int>(descriptors.size());
  for (int &fd : descriptors) fd = fcntl(fd, F_DUPFD, count);
  for (int target = 0; target < count; ++target) dup2(descriptors[target], target);
#ifdef SYS_close_range
  if (syscall(SYS_close_range, count, ~0U, 0) == 0) return;
#endif
  for (long fd = count, limit = sysconf(_SC_OPEN_MAX); fd < limit; ++fd) close(static_cast<int>(fd));
}

// Each request brings its own environment, so the first caller's must not become everyone's.
[[noreturn]] void exec_node(const Installation &installation, const std::string &address) {
  // glibc gives back the free memory of its first arena alone.
  std::vector<std::string> environment{"MALLOC_ARENA_MAX=1"};
  for (const char *name : {"LD_LIBRARY_PATH", "OFFLINK_IDLE_SECONDS", "NODE_EXTRA_CA_CERTS"})
    if (!variable(name).empty()) environment.push_back(name + ("=" + variable(name)));
  std::vector<std::string> arguments{installation.node, installation.daemon_script, cache_folder(), address};
  for (const uint32_t value : allowances()) arguments.push_back(std::to_string(value));
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  if (chdir("/") == 0) execvpe(installation.node.c_str(), c_strings(arguments).data(), c_strings(environment).data());
  fprintf(stderr, "offlink: error: cannot run %s: %s\n", installation.node.c_str(), strerror(errno));
  _exit(127);
}

// We listen before Node has started, so every client of a parallel build can connect at once and
// wait its turn. The daemon inherits the socket, and holds the lock for as long as it lives.
Descriptor start_daemon(const Installation &installation, const std::string &address, const Descriptor &lock) {
  const sockaddr_un name = socket_address(address);
  unlink(name.sun_path);
  const Descriptor listener = new_socket();
  if (bind(listener.get(), reinterpret_cast<const sockaddr *>(&name), sizeof name) != 0 ||
      chmod(name.sun_path, 0600) != 0 || listen(listener.get(), SOMAXCONN) != 0)
    return Descriptor();
  Descriptor connection = connect_to_daemon(address);

  const pid_t middle = fork();
  if (middle == 0) {
    setsid();
    if (fork() != 0) _exit(0);
    const int nothing = open("/dev/null", O_RDWR);
    const int log = open((address + ".log").c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
    keep_only({nothing, nothing, log < 0 ? nothing : log, listener.get(), lock.get()});
    exec_node(installation, address);
  }
  if (middle > 0) waitpid(middle, nullptr, 0);
  return connection;
}

} // namespace

Descriptor connect_to_daemon(const std::string &address) {
  const sockaddr_un name = socket_address(address);
  Descriptor connection = new_socket();
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(connection.get(), SOL_SOCKET, option, &kLongestSilence, sizeof kLongestSilence);
  const bool is_connected = connect(connection.get(), reinterpret_cast<const sockaddr *>(&name), sizeof name) == 0;
  // We are about to send our whole environment.
  return is_connected && peer_is_same_user(connection.get()) ? std::move(connection) : Descriptor();
}

Descriptor connect_or_start(const Installation &installation, const std::string &address) {
  for (useconds_t backoff = 1000; backoff < kLongestBackoff; backoff *= 2) {
    if (Descriptor connection = connect_to_daemon(address)) return connection;
    const Descriptor lock(open((address + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    if (!lock) break;
    const bool is_locked = flock(lock.get(), LOCK_EX | LOCK_NB) == 0;
    if (!is_locked && errno != EWOULDBLOCK) break;
    // A daemon removes the file as it leaves, and a lock on a removed file keeps nobody out.
    struct stat status {};
    if (is_locked && fstat(lock.get(), &status) == 0 && status.st_nlink > 0) return start_daemon(installation, address, lock);
    // Another client is starting the daemon, or the last one is on its way out.
    usleep(backoff);
  }
  return Descriptor();
}

ino_t socket_inode(const std::string &address) {
  struct stat status {};
  return stat((address + ".sock").c_str(), &status) == 0 ? status.st_ino : 0;
}

void abandon_daemon(const std::string &address, ino_t socket) {
  if (socket == 0 || socket_inode(address) != socket) return;
  for (const char *ending : {".lock", ".sock"}) unlink((address + ending).c_str());
}

Child::Child(const Installation &installation) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot make a socket");
  connection = Descriptor(ends[0]);
  const Descriptor theirs(ends[1]);
  pid_ = fork();
  if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  if (pid_ > 0) return;
  // Ctrl-C reaches it as a closed connection, as it would a daemon, and so it tidies up.
  setpgid(0, 0);
  const int nothing = open("/dev/null", O_RDWR);
  keep_only({nothing, nothing, STDERR_FILENO, theirs.get()});
  exec_node(installation, "");
}

Child::~Child() {
  connection = Descriptor();
  waitpid(pid_, nullptr, 0);
}

} // namespace offlink
