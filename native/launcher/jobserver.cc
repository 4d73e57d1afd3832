#include "launcher/jobserver.h"

#include "launcher/descriptor.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <fcntl.h>
#include <sys/stat.h>

namespace offlink {
namespace {

// Plain data, since a signal handler uses it. Make wants back the very bytes that it handed out.
std::array<char, 4096> tokens;
volatile sig_atomic_t token_count = 0;
volatile sig_atomic_t return_fd = -1;

void return_tokens_and_die(int number) {
  return_tokens();
  signal(number, SIG_DFL);
  raise(number);
}

// Opening the pipe anew lets us read without blocking and leaves make's own descriptor as it is.
// Make closes its descriptors for commands that it does not trust, and the numbers may be reused.
int open_pipe(const std::string &path, int access) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISFIFO(status.st_mode)) return -1;
  return open(path.c_str(), access | O_NONBLOCK | O_CLOEXEC);
}

} // namespace

unsigned take_tokens(const std::string &read_path, const std::string &write_path, unsigned count) {
  if (return_fd < 0) {
    return_fd = open_pipe(write_path, O_RDWR);
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE})
      if (signal(number, return_tokens_and_die) == SIG_IGN) signal(number, SIG_IGN);
  }
  const Descriptor source(open_pipe(read_path, O_RDONLY));
  struct stat from {}, to {};
  if (fstat(source.get(), &from) != 0 || fstat(return_fd, &to) != 0 || from.st_ino != to.st_ino) return 0;
  const size_t room = tokens.size() - static_cast<size_t>(token_count);
  const ssize_t taken = read(source.get(), tokens.data() + token_count, std::min<size_t>(count, room));
  if (taken <= 0) return 0;
  token_count = token_count + static_cast<int>(taken);
  return static_cast<unsigned>(taken);
}

void return_tokens() {
  const int count = token_count;
  token_count = 0;
  if (count > 0) [[maybe_unused]] const ssize_t written = write(return_fd, tokens.data(), static_cast<size_t>(count));
}

} // namespace offlink
