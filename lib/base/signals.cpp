#include "lib/base/signals.hpp"

#include <atomic>
#include <csignal>
#include <thread>

namespace mlctl {
namespace {

std::atomic<int> stop_signal = 0;

}  // namespace

// glibc has sigabbrev_np only from 2.32.
std::string signal_name(int signal) {
#define NAMED(name) std::pair(name, #name)
  for (const auto& [number, text] :
       {NAMED(SIGABRT), NAMED(SIGALRM), NAMED(SIGBUS), NAMED(SIGFPE), NAMED(SIGHUP), NAMED(SIGILL), NAMED(SIGINT),
        NAMED(SIGKILL), NAMED(SIGPIPE), NAMED(SIGQUIT), NAMED(SIGSEGV), NAMED(SIGSTOP), NAMED(SIGSYS), NAMED(SIGTERM),
        NAMED(SIGTRAP), NAMED(SIGUSR1), NAMED(SIGUSR2), NAMED(SIGXCPU), NAMED(SIGXFSZ)}) {
    if (number == signal) return text;
  }
#undef NAMED
  return fmt::format("signal {}", signal);
}

Code code_for_signal(int signal) {
  switch (signal) {
    case SIGSEGV: return Code::Segfault;
    case SIGBUS: return Code::BusError;
    case SIGILL: return Code::IllegalInstruction;
    case SIGFPE: return Code::ArithmeticFault;
    case SIGABRT:
    case SIGTRAP: return Code::Aborted;
    case SIGSYS: return Code::PermissionDenied;
    case SIGXCPU: return Code::TimeLimit;
    case SIGXFSZ: return Code::DiskFull;
    case SIGTERM: return Code::Preempted;
    case SIGHUP:
    case SIGINT:
    case SIGQUIT: return Code::Cancelled;
    default: return Code::Killed;
  }
}

std::vector<int> stop_signals() {
  struct sigaction hang_up{};
  sigaction(SIGHUP, nullptr, &hang_up);
  return hang_up.sa_handler == SIG_IGN ? std::vector{SIGTERM, SIGINT} : std::vector{SIGTERM, SIGINT, SIGHUP};
}

Report stopped_by(int signal) {
  Report report = failure(code_for_signal(signal), "stopped by {}", signal_name(signal));
  report.evidence.push_back({"signal", signal_name(signal), "mlctl"});
  return report;
}

void catch_stop_signals() {
  for (const int signal : stop_signals()) {
    std::signal(signal, [](int received) {
      int none = 0;
      stop_signal.compare_exchange_strong(none, received);
    });
  }
}

Result<> check_not_stopped() {
  if (stop_signal != 0) return stopped_by(stop_signal);
  return {};
}

Result<> pause_for(Duration duration) {
  std::this_thread::sleep_for(duration);
  return check_not_stopped();
}

}  // namespace mlctl
