#include "diag/supervisor.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <sys/mman.h>
#include <sys/wait.h>

#include <deque>
#include <ranges>

#include "diag/spawn.hpp"
#include "lib/base/log.hpp"
#include "lib/base/signals.hpp"

namespace mlctl::diag {
namespace {

namespace asio = boost::asio;

Duration restart_delay(int restarts) { return restarts == 0 ? 0ms : 50ms * (1 << std::min(restarts - 1, 4)); }

Report explain_status(int status) {
  if (WIFSIGNALED(status)) {
    const std::string signal = signal_name(WTERMSIG(status));
    Report report = failure(code_for_signal(WTERMSIG(status)), "killed by {}", signal);
    report.evidence.push_back({"signal", signal, "waitpid"});
    return report;
  }
  const std::string number = std::to_string(WEXITSTATUS(status));
  Report report = failure(parse_code(number).value_or(Code::Unknown), "exited with status {}", number);
  report.evidence.push_back({"exit_status", number, "waitpid"});
  return report;
}

// A child that crashed leaves its stack in its report.
void log_frames(const Report& report) {
  for (const Json& frame : report.details.value("frames", Json::array())) {
    log("    {} {}", frame.value("address", ""), frame.value("function", ""));
  }
}

}  // namespace

class Supervisor::Impl {
 public:
  struct Slot {
    Child child;
    asio::steady_timer timer;  // Until its next start, or until SIGKILL.
    std::optional<pid_t> pid;
    Fd report_file;
    std::optional<Report> killed_for;
    int restarts = 0;
  };

  explicit Impl(asio::io_context& io) : io_(io), exits_(io, SIGCHLD) { await_exits(); }

  ~Impl() {
    std::vector<pid_t> pids;
    for (const Slot& slot : slots_) {
      if (slot.pid) ::kill(pids.emplace_back(*slot.pid), SIGKILL);
    }
    for (const pid_t pid : pids) TEMP_FAILURE_RETRY(waitpid(pid, nullptr, 0));
  }

  Slot& slot(Id id) { return slots_.at(id); }

  Id add(Child child) {
    start_after(slots_.emplace_back(Slot{std::move(child), asio::steady_timer(io_)}), 0ms);
    return slots_.size() - 1;
  }

  static void kill(Slot& slot, Report why) {
    if (!slot.pid) return;
    slot.killed_for = std::move(why);
    ::kill(*slot.pid, SIGKILL);
  }

  void stop(int signal, Duration grace) {
    if (std::exchange(stopping_, true)) return;
    for (Slot& slot : slots_) {
      if (!slot.pid) continue;
      ::kill(*slot.pid, signal);
      slot.timer.expires_after(grace);
      slot.timer.async_wait([&slot, signal](boost::system::error_code cancelled) {
        if (!cancelled) kill(slot, stopped_by(signal));
      });
    }
  }

 private:
  void start_after(Slot& slot, Duration delay) {
    slot.timer.expires_after(delay);
    slot.timer.async_wait([this, &slot](boost::system::error_code cancelled) {
      if (cancelled) return;
      if (stopping_) return slot.child.on_end(failure(Code::Cancelled, "{} was not started", slot.child.name));
      if (const Result<> started = start(slot); !started) handle_exit(slot, started.error());
    });
  }

  static Result<> start(Slot& slot) {
    Fd report_file(memfd_create("mlctl-report", MFD_CLOEXEC));
    if (!report_file) return system_failure(errno, "memfd_create", "start " + slot.child.name);
    std::vector<Fd> fds = MLCTL_TRY(slot.child.open_fds());
    fds.insert(fds.begin(), std::move(report_file));
    std::vector<std::string> arguments = slot.child.arguments;
    arguments.insert(arguments.begin(), "--supervised");
    slot.pid = MLCTL_TRY(spawn_self(arguments, fds));
    slot.report_file = std::move(fds.front());
    return {};
  }

  void await_exits() {
    exits_.async_wait([this](boost::system::error_code cancelled, int /*signal*/) {
      if (cancelled) return;
      for (const Id id : std::views::iota(Id{0}, slots_.size())) reap(slots_[id]);  // A callback may add a child.
      await_exits();
    });
  }

  void reap(Slot& slot) {
    int status = 0;
    if (!slot.pid || waitpid(*slot.pid, &status, WNOHANG) <= 0) return;
    std::optional<Report> report = std::exchange(slot.killed_for, std::nullopt);
    if (!report)
      report = Report::parse(read_file(fmt::format("/proc/self/fd/{}", slot.report_file.get())).value_or(""));
    if (!report) report = explain_status(status).within(fmt::format("{} (pid {})", slot.child.name, *slot.pid));
    slot.pid.reset();
    slot.timer.cancel();
    handle_exit(slot, *report);
  }

  void handle_exit(Slot& slot, const Report& report) {
    if (!slot.child.on_exit(report) || stopping_ || slot.restarts >= slot.child.max_restarts) {
      return slot.child.on_end(report);
    }
    log("restarting {} after {}", slot.child.name, report.summary());
    log_frames(report);
    start_after(slot, restart_delay(slot.restarts++));
  }

  asio::io_context& io_;
  asio::signal_set exits_;
  std::deque<Slot> slots_;
  bool stopping_ = false;
};

Supervisor::Supervisor(asio::io_context& io) : impl_(std::make_unique<Impl>(io)) {}
Supervisor::~Supervisor() = default;
Supervisor::Id Supervisor::add(Child child) { return impl_->add(std::move(child)); }
std::optional<pid_t> Supervisor::pid(Id id) const { return impl_->slot(id).pid; }
void Supervisor::mark_healthy(Id id) { impl_->slot(id).restarts = 0; }
void Supervisor::kill(Id id, Report why) { Impl::kill(impl_->slot(id), std::move(why)); }
void Supervisor::stop(int signal, Duration grace) { impl_->stop(signal, grace); }

}  // namespace mlctl::diag
