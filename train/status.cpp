#include "lib/base/signals.hpp"
#include "train/job_folder.hpp"
#include "train/roles.hpp"

namespace mlctl::train {
namespace {

// The master writes its status every second. The rest allows for caches and for clocks that differ.
constexpr int64_t kLongestSilenceSeconds = 90;

Report unfinished_status(const JobFolder& folder) {
  Result<JobFolder::Status> status = folder.read_status();
  if (!status && status.error().code == Code::FileNotFound) {
    return failure(Code::FileNotFound, "no job has started in {}", folder.path().string());
  }
  const JobFolder::Status found = MLCTL_TRY(status);
  Report report{.message = fmt::format("the job is {}", found.details.value("state", ""))};
  if (found.age_seconds > kLongestSilenceSeconds) {
    report = failure(Code::PeerLost, "the job's master has been silent for {} seconds", found.age_seconds);
  }
  report.details = found.details;
  return report;
}

}  // namespace

Report job_status(const Path& job_dir, std::optional<Duration> wait) {
  const JobFolder folder(job_dir);
  const TimePoint deadline = Clock::now() + wait.value_or(0s);
  for (;;) {
    if (std::optional<JobResult> result = folder.result()) return result->report;
    if (Clock::now() >= deadline) break;
    MLCTL_TRY(pause_for(50ms));
  }
  Report state = unfinished_status(folder);
  if (!wait) return state;
  Report late = failure(Code::Timeout, "waited {}, and {}", format_duration(*wait), state.message);
  late.details = state.details;
  return late;
}

}  // namespace mlctl::train
