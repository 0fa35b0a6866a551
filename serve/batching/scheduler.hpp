#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "lib/base/report.hpp"
#include "serve/batching/batch_queue.hpp"
#include "serve/serve.hpp"
#include "serve/tensor.hpp"

namespace mlctl::serve {

// A request is a list of parts, each a full set of inputs. Its answer has the outputs of each part.
using Parts = std::vector<Tensors>;
using Answer = std::move_only_function<void(Result<Parts>)>;

Report too_many_items();

// Takes one model's requests apart into batches, and puts the outputs together again. Every request is answered
// exactly once, by its deadline. No I/O, no clock, not thread-safe; an Answer must not call back into it.
class Scheduler {
 public:
  struct Dispatch {
    Batch batch;
    Tensors inputs;
  };

  struct Counters {
    uint64_t requests = 0;
    uint64_t failures = 0;
    uint64_t items = 0;
    uint64_t batches = 0;
  };

  explicit Scheduler(const ModelOptions& options);

  // With `batched`, each row of a part is an item. Otherwise the part is one item, and runs alone.
  // A full queue answers OVERLOADED at once.
  void submit(Parts parts, bool batched, TimePoint now, Answer answer);

  std::optional<Dispatch> next(TimePoint now);
  void succeeded(const Batch& batch, Tensors outputs);

  // The batch is run again in halves, until the items to blame stand alone. Only their requests fail.
  enum class Cause : uint8_t { ModelError, WorkerDied };
  void failed(const Batch& batch, const Report& why, Cause cause);

  void expire(TimePoint now);
  void fail_all(const Report& why);

  std::optional<TimePoint> next_batch_due() const { return queue_.next_due(); }
  std::optional<TimePoint> next_deadline() const;
  size_t queue_depth() const { return queue_.size(); }
  const Counters& counters() const { return counters_; }

 private:
  struct Part {
    Tensors inputs;
    bool by_rows = false;
    size_t first_item = 0;              // Among those of the request.
    std::map<size_t, Tensors> outputs;  // By their first row.
  };

  struct Request {
    std::vector<Part> parts;
    Answer answer;
    TimePoint deadline;
    size_t bytes = 0;
    size_t items_left = 0;
    std::map<size_t, Report> failed_items;
    bool saw_worker_die = false;
  };

  // Ids rise with time and every request has the same time-out, so the first has the nearest deadline.
  using Requests = std::map<RequestId, Request>;

  void enqueue(RequestId id, Request& request, TimePoint now);
  void finish(Requests::iterator request);
  void answer(Requests::iterator request, Result<Parts> result);
  Batch still_wanted(const Batch& batch) const;

  ModelOptions options_;
  BatchQueue queue_;
  Requests requests_;
  RequestId last_id_ = 0;
  size_t bytes_ = 0;
  Counters counters_;
};

}  // namespace mlctl::serve
