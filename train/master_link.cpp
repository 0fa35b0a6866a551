#include "train/master_link.hpp"

#include <unistd.h>

#include <condition_variable>

#include "lib/base/signals.hpp"
#include "lib/base/system.hpp"

namespace mlctl::train {

MasterLink::MasterLink(SiteOptions site, v1::Role role, std::optional<uint32_t> index)
    : site_(std::move(site)), folder_(site_.job_dir) {
  heartbeat_.set_role(role);
  heartbeat_.set_incarnation(random_u64());
  heartbeat_.set_pid(getpid());
  if (index) heartbeat_.set_index(*index);
  if (const auto result = folder_.result(); result && !result->report.ok()) failed_term_at_start_ = result->term;
}

MasterLink::~MasterLink() {  // NOLINT(bugprone-exception-escape): only a lack of memory can throw here.
  thread_ = {};
  heartbeat_.set_leaving(true);
  std::ignore = call(&v1::Master::Stub::Heartbeat, heartbeat_, 500ms);  // Failing that, its lease runs out.
}

void MasterLink::start(const std::string& own_address) {
  heartbeat_.set_address(own_address);
  thread_ = std::jthread([this](const std::stop_token& stop) {
    Report ending = keep_in_touch(stop);
    const std::scoped_lock lock(mutex_);
    ending_ = std::move(ending);
  });
}

Result<> MasterLink::check_running() const {
  const std::scoped_lock lock(mutex_);
  if (ending_) return *ending_;
  return check_not_stopped();
}

std::string MasterLink::token() const {
  const std::scoped_lock lock(mutex_);
  return master_ ? master_->record.token : "";
}

v1::Fence MasterLink::fence() const {
  const std::scoped_lock lock(mutex_);
  return fence_;
}

Result<std::shared_ptr<const MasterLink::Master>> MasterLink::current_master() const {
  const std::scoped_lock lock(mutex_);
  if (!master_) return failure(Code::PeerUnreachable, "no master has been found");
  return master_;
}

Report MasterLink::keep_in_touch(const std::stop_token& stop) {
  std::optional<TimePoint> last_heard;
  AwakeClock clock(kCallTimeout + kHeartbeatInterval);
  const TimePoint start = clock.now();
  std::mutex unused;
  std::condition_variable_any stopped;
  while (!stop.stop_requested()) {
    Duration pause = kHeartbeatInterval;
    if (const Result<> heard = beat().or_else([&](auto&&) { return find_master().and_then([&] { return beat(); }); })) {
      last_heard = clock.now();
    } else {
      if (const auto result = folder_.result(); result && result->term > failed_term_at_start_) return result->report;
      if (!is_transient(heard.error())) return heard.error();
      const Duration waited = clock.now() - last_heard.value_or(start);
      const Duration limit = last_heard ? site_.peer_timeout : site_.start_timeout;
      if (waited > limit) {
        return failure(last_heard ? Code::PeerLost : Code::PeerUnreachable, "gave up on the master after {}: {}",
                       format_duration(limit), heard.error().message);
      }
      pause = std::clamp<Duration>(waited / 10, 5ms, kHeartbeatInterval);
    }
    std::unique_lock lock(unused);
    stopped.wait_for(lock, stop, pause, [] { return false; });
  }
  return {};
}

Result<> MasterLink::find_master() {
  const Result<MasterRecord> record = folder_.find_master();
  if (!record && record.error().code != Code::PermissionDenied) {
    return failure(Code::PeerUnreachable, "no master has appeared in {}, which every role must share",
                   folder_.path().string());
  }
  if (MLCTL_TRY(record).token == token()) return {};
  auto master = std::make_shared<const Master>(*record, v1::Master::NewStub(rpc::connect(record->address)));
  const std::scoped_lock lock(mutex_);
  master_ = std::move(master);
  return {};
}

Result<> MasterLink::beat() {
  const v1::HeartbeatReply reply = MLCTL_TRY(call(&v1::Master::Stub::Heartbeat, heartbeat_));
  const std::scoped_lock lock(mutex_);
  fence_ = reply.fence();
  return {};
}

}  // namespace mlctl::train
