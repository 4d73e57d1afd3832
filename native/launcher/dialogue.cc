#include "launcher/dialogue.h"

#include "launcher/allowances.h"
#include "launcher/installation.h"
#include "launcher/jobserver.h"
#include "system/c_strings.h"
#include "wire/wire.h"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <poll.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <system_error>
#include <unistd.h>

namespace offlink {
namespace {

constexpr uint32_t kProtocolVersion = 1;
constexpr size_t kInputChunkSize = 1 << 20;

wire::Writer describe_request(const std::vector<std::string> &argv, bool may_start_daemon) {
  std::vector<std::string> environment;
  for (char **entry = environ; *entry; ++entry) environment.emplace_back(*entry);
  const mode_t mask = umask(0);
  umask(mask);
  wire::Writer request;
  request.text("type", "command")
      .number("protocol", kProtocolVersion)
      .byte_strings("argv", argv)
      .bytes("cwd", working_folder())
      .byte_strings("env", environment)
      .bytes("parent", read_link("/proc/" + std::to_string(getppid()) + "/exe"))
      .number("umask", mask)
      .numbers("allowances", may_start_daemon ? allowances() : std::vector<uint32_t>())
      .flag("stdoutIsTerminal", isatty(STDOUT_FILENO))
      .flag("stderrIsTerminal", isatty(STDERR_FILENO));
  return request;
}

// Returns false for a failure other than a signal or a full non-blocking pipe, which it waits out.
bool should_retry(int fd, short event) {
  pollfd wanted{fd, event, 0};
  return errno == EINTR || (errno == EAGAIN && poll(&wanted, 1, -1) != 0);
}

void write_all(int fd, std::string_view data) {
  while (!data.empty()) {
    const ssize_t count = write(fd, data.data(), data.size());
    if (count >= 0) data.remove_prefix(static_cast<size_t>(count));
    else if (should_retry(fd, POLLOUT)) continue;
    else if (fd == STDERR_FILENO) return;
    else throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
  }
}

std::string read_input() {
  std::string data(kInputChunkSize, '\0');
  ssize_t count;
  while ((count = read(STDIN_FILENO, data.data(), data.size())) < 0)
    if (!should_retry(STDIN_FILENO, POLLIN)) throw std::system_error(errno, std::generic_category(), "cannot read standard input");
  data.resize(static_cast<size_t>(count));
  return data;
}

wire::Writer run(const std::vector<std::string> &command) {
  pid_t pid = 0;
  int status = 0;
  const int error = posix_spawn(&pid, command.at(0).c_str(), nullptr, nullptr, c_strings(command).data(), environ);
  while (error == 0 && waitpid(pid, &status, 0) < 0 && errno == EINTR) {}
  wire::Writer reply;
  reply.text("type", "ran")
      .number("status", WIFEXITED(status) ? WEXITSTATUS(status) : 0)
      .number("signal", WIFSIGNALED(status) ? WTERMSIG(status) : 0)
      .text("error", error == 0 ? "" : strerror(error));
  return reply;
}

// What a daemon that dies cannot undo for itself.
struct Leftovers {
  std::vector<std::string> folders;

  ~Leftovers() {
    return_tokens();
    std::error_code ignored;
    for (const std::string &folder : folders) std::filesystem::remove_all(folder, ignored);
  }
};

} // namespace

Outcome converse(int socket, const std::vector<std::string> &argv, bool may_start_daemon) {
  Leftovers leftovers;
  bool is_repeatable = true, has_heard = false;
  describe_request(argv, may_start_daemon).send(socket);

  // A reply that cannot be sent needs no handling: the next receive fails too.
  for (errno = 0; const auto message = wire::Message::receive(socket); errno = 0) {
    has_heard = true;
    const std::string &type = message->string("type");
    if (type == "exit") return {Outcome::Exit, static_cast<int>(message->number("status"))};
    if (type == "exec") return {Outcome::Exec, 0, message->strings("argv")};
    if (type == "retired") return {Outcome::Retired};
    if (type == "write") {
      const bool is_output = message->number("fd") == STDOUT_FILENO;
      is_repeatable &= !is_output;
      write_all(is_output ? STDOUT_FILENO : STDERR_FILENO, message->string("data"));
    } else if (type == "read") {
      is_repeatable = false;
      wire::Writer().text("type", "input").bytes("data", read_input()).send(socket);
    } else if (type == "run") {
      run(message->strings("argv")).send(socket);
    } else if (type == "scratch") {
      leftovers.folders.push_back(message->string("path"));
    } else if (type == "takeTokens") {
      const unsigned count = take_tokens(message->string("readPath"), message->string("writePath"), message->number("count"));
      wire::Writer().text("type", "tokens").number("count", count).send(socket);
    } else if (type == "returnTokens") {
      return_tokens();
    }
  }
  if (!is_repeatable) throw std::runtime_error("the daemon ended in the middle of its answer; run the command again");
  if (errno == EAGAIN) return {Outcome::Silent};
  // A daemon on its way out drops the clients that it has not yet served.
  return {has_heard ? Outcome::Lost : Outcome::Retired};
}

} // namespace offlink
