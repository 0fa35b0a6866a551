#include "diag/spawn.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <vector>

#include "lib/base/signals.hpp"

namespace mlctl::diag {
namespace {

constexpr int kFirstFd = 3;

// Libraries open sockets without O_CLOEXEC, and a child that kept one would hold a client's connection open.
void close_from(int first) {
  constexpr long kCloseRange = 436;  // Linux 5.9; newer than the headers that we build against.
  if (syscall(kCloseRange, first, ~0U, 0) == 0) return;
  const long limit = std::min(sysconf(_SC_OPEN_MAX), 1L << 20);
  for (int fd = first; fd < limit; ++fd) close(fd);
}

// Runs between fork and exec in a process that had threads, so it may not allocate or lock.
[[noreturn]] void become_child(pid_t parent, char* const* argv, std::span<int> fds, std::span<const int> caught) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(exit_status(Code::PeerLost));
  for (const int signal : caught) std::signal(signal, SIG_DFL);
  const int first_unused = kFirstFd + static_cast<int>(fds.size());
  for (int& fd : fds) fd = fcntl(fd, F_DUPFD, first_unused);  // Out of the way of the numbers to be given.
  int next = kFirstFd;
  for (const int fd : fds) {
    if (fd < 0 || dup2(fd, next++) < 0) _exit(exit_status(code_for_errno(errno)));
  }
  close_from(first_unused);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  execv("/proc/self/exe", argv);  // Still this build, even if the file has been replaced.
  _exit(exit_status(code_for_errno(errno)));
}

}  // namespace

Result<pid_t> spawn_self(std::span<const std::string> arguments, std::span<const Fd> fds) {
  std::vector<char*> argv{program_invocation_name};
  for (const std::string& argument : arguments) argv.push_back(const_cast<char*>(argument.c_str()));
  argv.push_back(nullptr);
  std::vector<int> numbers(fds.size());
  std::ranges::transform(fds, numbers.begin(), &Fd::get);

  // Until the child has reset them, our signal handlers would run in it.
  const std::vector<int> caught = stop_signals();
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid == 0) become_child(parent, argv.data(), numbers, caught);
  const int error = errno;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (pid < 0) return system_failure(error, "fork", "start a process");
  return pid;
}

}  // namespace mlctl::diag
