#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "train/master/recipe.hpp"
#include "train/master/roster.hpp"
#include "train/master/task_queue.hpp"
#include "train/protocol.hpp"
#include "train/roles.hpp"

namespace mlctl::train {

// The master's view of the job: who is in it, and where each task is. It answers the other roles' calls, while the
// thread that drives the job waits on it. Thread-safe, and touches no file or socket.
class Coordinator {
 public:
  Coordinator(SiteOptions site, const JobOptions& job, std::string address, EventSink events);

  Result<> heartbeat(const v1::HeartbeatRequest& request, v1::HeartbeatReply& reply);
  Result<> get_plan(const v1::Fence& fence, v1::Plan& plan);
  Result<> get_tasks(const v1::GetTasksRequest& request, v1::GetTasksReply& reply);
  Result<> task_finished(const v1::TaskFinishedRequest& request, v1::Empty& reply);
  Result<> task_failed(const v1::TaskFailedRequest& request, v1::Empty& reply);

  // Waits for a living pserver of each index, binds the generation to those processes, and returns their addresses.
  // Every task is set back. `recipe` must outlive this object.
  Result<std::vector<std::string>> begin_generation(const v1::Fence& fence, const Recipe& recipe);

  // Fails once the generation cannot go on: a pserver was replaced or lost, or the job was told to stop.
  Result<> check_generation();
  bool pserver_was_replaced();

  // Hands out every task, and waits until each is done or has failed for good. Returns the mean training loss.
  // TASKS_FAILED if not one row could be trained.
  Result<double> run_pass();

  // TASKS_FAILED, if any have.
  Result<> check_no_failed_tasks();

  // Gives up on the silent and the late. To be called a few times a second.
  void expire();

  // The `details` of the job's report, as they stand.
  Json status();

 private:
  Result<> check_generation_locked() const;
  Result<> check_workers() const;
  Result<> check_pserver(uint32_t index) const;
  void drop_worker(const Member& worker, const std::optional<Report>& why);
  void note_taken_back(const std::vector<TaskId>& ids);
  Json describe_failed_task(TaskId id) const;

  const SiteOptions site_;
  const JobOptions job_;
  const std::string address_;
  const EventSink events_;

  std::mutex mutex_;
  std::condition_variable changed_;
  mutable AwakeClock clock_;
  Roster pservers_;
  Roster workers_;
  TimePoint waiting_since_;
  const Recipe* recipe_ = nullptr;
  v1::Fence fence_;
  std::vector<Member> shards_;  // The pservers that hold this generation's weights.
  TaskQueue queue_;
  std::optional<Report> fatal_;  // A task's failure that no retry can mend.

  int pass_ = 0;
  double pass_loss_ = 0;
  uint64_t pass_rows_ = 0;
  uint64_t rows_trained_ = 0;
  uint64_t rows_repeated_ = 0;
  std::optional<TimePoint> first_dispatch_;
  TimePoint last_finish_;
};

}  // namespace mlctl::train
