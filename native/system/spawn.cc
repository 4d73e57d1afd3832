#include "system/spawn.h"

#include "system/c_strings.h"

#include <cerrno>
#include <csignal>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <system_error>
#include <unistd.h>

namespace offlink {
namespace {

struct Child {
  const SpawnRequest &request;
  std::vector<char *> arguments, environment;
  int error = 0;
};

// Runs in the parent's memory until it execs, so it makes system calls and nothing else.
// posix_spawn cannot ask for the signal on the parent's death.
int become_child(void *opaque) {
  Child &child = *static_cast<Child *>(opaque);
  for (int number = 1; number < NSIG; ++number) signal(number, SIG_DFL);
  if (child.request.has_own_session) setsid();
  else setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  bool is_ready = chdir(child.request.directory.c_str()) == 0;
  for (int fd = 0; fd < 3; ++fd) is_ready = is_ready && dup2(child.request.descriptors[fd], fd) == fd;
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  if (is_ready) execve(child.arguments[0], child.arguments.data(), child.environment.data());
  child.error = errno;
  _exit(127);
}

} // namespace

pid_t spawn(const SpawnRequest &request) {
  Child child{request, c_strings(request.arguments), c_strings(request.environment)};
  std::vector<char> stack(64 * 1024);

  // None of our handlers may run in the child before it has reset them.
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  const pid_t pid = clone(become_child, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK | SIGCHLD, &child);
  const int error = pid < 0 ? errno : child.error;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);

  if (error == 0) return pid;
  if (pid > 0) waitpid(pid, nullptr, 0);
  throw std::system_error(error, std::generic_category());
}

bool set_idle(pid_t pid, bool is_idle) {
  const sched_param parameters{};
  return sched_setscheduler(pid, is_idle ? SCHED_IDLE : SCHED_OTHER, &parameters) == 0;
}

std::optional<int> reap(pid_t pid) {
  int status = 0;
  const pid_t ended = waitpid(pid, &status, WNOHANG);
  if (ended < 0) throw std::system_error(errno, std::generic_category());
  return ended == 0 ? std::nullopt : std::optional(status);
}

} // namespace offlink
