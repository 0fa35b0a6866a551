#include "train/master/task_queue.hpp"

#include <algorithm>

#include "lib/base/crash.hpp"
#include "lib/base/random.hpp"

namespace mlctl::train {

void TaskQueue::start_pass(uint64_t seed) {
  MLCTL_CHECK(pass_is_over());
  done_ = 0;
  for (TaskId id = 0; id < epochs_.size(); ++id) {
    if (!failed_.contains(id)) todo_.push_back(id);
  }
  std::ranges::sort(todo_, {}, [seed](TaskId id) { return mix(seed, id); });
}

std::vector<TaskMeta> TaskQueue::acquire(WorkerId worker, size_t most, TimePoint now) {
  std::deque<TaskId>& source = retries_.empty() ? todo_ : retries_;
  std::vector<TaskMeta> taken;
  for (size_t left = retries_.empty() ? most : 1; left > 0 && !source.empty(); --left) {
    const TaskId id = source.front();
    source.pop_front();
    pending_[id] = {worker, now + options_.timeout};
    held_.emplace(worker, id);
    taken.push_back({id, ++epochs_[id]});
  }
  return taken;
}

bool TaskQueue::finish(TaskMeta meta) {
  if (!end_lease(meta)) return false;
  histories_.erase(meta.id);
  ++done_;
  return true;
}

bool TaskQueue::fail(TaskMeta meta, const Report& why) {
  if (!end_lease(meta)) return false;
  requeue(meta.id, why);
  return true;
}

std::vector<TaskId> TaskQueue::take_back(WorkerId worker, const std::optional<Report>& why) {
  std::vector<TaskId> ids;
  for (auto held = held_.lower_bound({worker, 0}); held != held_.end() && held->first == worker; ++held) {
    ids.push_back(held->second);
  }
  for (const TaskId id : ids) {
    end_lease({id, epochs_[id]});
    requeue(id, why);
  }
  return ids;
}

std::vector<TaskId> TaskQueue::expire(TimePoint now) {
  std::vector<TaskId> ids;
  for (const auto& [id, lease] : pending_) {
    if (lease.deadline <= now) ids.push_back(id);
  }
  for (const TaskId id : ids) {
    fail({id, epochs_[id]},
         failure(Code::Timeout, "the task took longer than --task-timeout {}", format_duration(options_.timeout)));
  }
  return ids;
}

TaskQueue::Counts TaskQueue::counts() const {
  return {todo_.size() + retries_.size(), pending_.size(), done_, failed_.size()};
}

bool TaskQueue::end_lease(TaskMeta meta) {
  const auto lease = pending_.find(meta.id);
  if (lease == pending_.end() || epochs_[meta.id] != meta.epoch) return false;
  held_.erase({lease->second.worker, meta.id});
  pending_.erase(lease);
  return true;
}

void TaskQueue::requeue(TaskId id, const std::optional<Report>& why) {
  if (why) histories_[id].push_back(*why);
  if (!histories_.contains(id)) {
    todo_.push_front(id);
  } else if (std::cmp_greater(histories_[id].size(), options_.max_failures)) {
    failed_.insert(id);
  } else {
    retries_.push_back(id);
  }
}

}  // namespace mlctl::train
