#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "lib/base/time.hpp"

namespace mlctl::serve {

using RequestId = uint64_t;

// Consecutive items of one part of a request.
struct Items {
  RequestId request = 0;
  size_t part = 0;
  size_t first = 0;
  size_t count = 0;
  size_t cost_each = 0;
};

using Batch = std::vector<Items>;

size_t count_items(const Batch& batch);

// Forms the batches of one model, for all of its workers. No I/O, no clock, not thread-safe.
//
// Only items of one group share a batch. A group's batch is due when it is full, by count or by cost, or when its
// oldest item has waited `max_wait`. Of the due groups the oldest goes first, so none starves.
class BatchQueue {
 public:
  using Group = std::vector<int64_t>;

  struct Options {
    size_t max_batch = 64;
    size_t max_cost = size_t{32} << 20;  // An item that costs more goes alone.
    Duration max_wait = 0ms;
  };

  explicit BatchQueue(Options options) : options_(options) {}

  // Every item of a group must cost the same.
  void push(const Group& group, Items items, TimePoint now);

  // These go out before anything else, and take in no other items: halving a batch that failed finds its bad item.
  void push_alone(Batch batch);
  void push_halves(const Batch& batch);

  std::optional<Batch> take(TimePoint now);
  std::optional<TimePoint> next_due() const;  // When `take` will have a batch, if nothing is pushed.

  void remove(RequestId request);
  size_t size() const { return size_; }  // Items.

 private:
  struct Waiting {
    Items items;
    TimePoint since;
    uint64_t arrival = 0;
  };
  struct Line {
    std::deque<Waiting> waiting;
    size_t count = 0;
  };
  using Lines = std::map<Group, Line>;

  size_t capacity(const Line& line) const;
  Batch take_from(Lines::iterator line);
  void relist(Lines::iterator line);

  Options options_;
  Lines lines_;
  std::map<uint64_t, Lines::iterator> by_age_;  // By the arrival of each line's first.
  std::deque<Batch> alone_;
  uint64_t arrivals_ = 0;
  size_t size_ = 0;
};

}  // namespace mlctl::serve
