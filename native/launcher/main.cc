// The program that clang and the user run. Node takes longer to start than the stock wrapper takes
// to finish, so this only finds the daemon and relays; every command is written there.

#include "launcher/connection.h"
#include "launcher/dialogue.h"
#include "system/c_strings.h"
#include "wire/wire.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <fcntl.h>
#include <system_error>

namespace offlink {
namespace {

// Asking after the daemon must not be what starts it.
bool only_asks(const std::vector<std::string> &argv) {
  constexpr std::array<std::string_view, 10> kQuestions{"status", "stop", "bindir", "cache", "doctor",
                                                        "help", "--help", "-h", "--version", "-V"};
  return argv.size() < 2 || std::ranges::count(kQuestions, argv[1]) > 0;
}

Outcome ask_daemon(const Installation &installation, const std::vector<std::string> &argv) {
  const bool is_question = only_asks(argv);
  if (!is_question && (variable("OFFLINK_DAEMON") == "0" || variable("OFFLINK_DISABLE") == "1")) return {Outcome::Lost};
  const std::optional<std::string> address = daemon_address(installation);
  if (!address) return {Outcome::Lost};
  const Descriptor connection = is_question ? connect_to_daemon(*address) : connect_or_start(installation, *address);
  if (!connection) return {Outcome::Lost};
  const ino_t socket = socket_inode(*address);
  const Outcome outcome = converse(connection.get(), argv, !is_question);
  if (outcome.kind == Outcome::Silent) {
    abandon_daemon(*address, socket);
    return {Outcome::Lost};
  }
  // The connection closes as the daemon's process ends.
  if (argv.size() == 2 && argv[1] == "stop")
    while (wire::Message::receive(connection.get())) {}
  return outcome;
}

int run(const std::vector<std::string> &argv) {
  // A closed standard descriptor would be reused for the socket, and output would go there.
  for (int fd = 0; fd < 3; ++fd)
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  // Inherited as ignored, this would discard the host linker's exit status.
  signal(SIGCHLD, SIG_DFL);

  const Installation installation = Installation::locate();
  Outcome outcome = ask_daemon(installation, argv);
  if (outcome.kind == Outcome::Retired) outcome = ask_daemon(installation, argv);
  if (outcome.kind == Outcome::Lost || outcome.kind == Outcome::Retired) outcome = converse(Child(installation).connection.get(), argv, false);
  if (outcome.kind != Outcome::Exit && outcome.kind != Outcome::Exec) throw std::runtime_error("Node ended without an answer");
  if (outcome.kind == Outcome::Exit) return outcome.status;
  execv(outcome.command.at(0).c_str(), c_strings(outcome.command).data());
  throw std::system_error(errno, std::generic_category(), "cannot run " + outcome.command[0]);
}

} // namespace
} // namespace offlink

int main(int argc, char **argv) {
  try {
    return offlink::run({argv, argv + argc});
  } catch (const std::exception &error) {
    fprintf(stderr, "offlink: error: %s\n", error.what());
    return 2;
  }
}
