#include "serve/batching/batch_queue.hpp"

#include <algorithm>

namespace mlctl::serve {
namespace {

Items take_front(Items& items, size_t most) {
  Items front = items;
  front.count = std::min(most, items.count);
  items.first += front.count;
  items.count -= front.count;
  return front;
}

}  // namespace

size_t count_items(const Batch& batch) {
  size_t count = 0;
  for (const Items& items : batch) count += items.count;
  return count;
}

void BatchQueue::push(const Group& group, Items items, TimePoint now) {
  const auto [line, is_new] = lines_.try_emplace(group);
  line->second.waiting.push_back({items, now, ++arrivals_});
  line->second.count += items.count;
  size_ += items.count;
  if (is_new) relist(line);
}

void BatchQueue::push_alone(Batch batch) {
  if (batch.empty()) return;
  size_ += count_items(batch);
  alone_.push_back(std::move(batch));
}

void BatchQueue::push_halves(const Batch& batch) {
  Batch first;
  Batch second;
  size_t room = count_items(batch) / 2;
  for (Items items : batch) {
    if (room > 0) room -= first.emplace_back(take_front(items, room)).count;
    if (items.count > 0) second.push_back(items);
  }
  push_alone(std::move(first));
  push_alone(std::move(second));
}

std::optional<Batch> BatchQueue::take(TimePoint now) {
  if (!alone_.empty()) {
    Batch batch = std::move(alone_.front());
    alone_.pop_front();
    size_ -= count_items(batch);
    return batch;
  }
  for (const auto& [arrival, line] : by_age_) {
    const bool full = line->second.count >= capacity(line->second);
    if (full || now - line->second.waiting.front().since >= options_.max_wait) return take_from(line);
  }
  return std::nullopt;
}

std::optional<TimePoint> BatchQueue::next_due() const {
  if (by_age_.empty()) return std::nullopt;
  return by_age_.begin()->second->second.waiting.front().since + options_.max_wait;
}

void BatchQueue::remove(RequestId request) {
  for (Batch& batch : alone_) {
    size_ -= count_items(batch);
    std::erase_if(batch, [&](const Items& items) { return items.request == request; });
    size_ += count_items(batch);
  }
  std::erase_if(alone_, [](const Batch& batch) { return batch.empty(); });

  by_age_.clear();
  for (auto line = lines_.begin(); line != lines_.end();) {
    std::erase_if(line->second.waiting, [&](const Waiting& waiting) {
      if (waiting.items.request != request) return false;
      line->second.count -= waiting.items.count;
      size_ -= waiting.items.count;
      return true;
    });
    relist(line++);
  }
}

size_t BatchQueue::capacity(const Line& line) const {
  const size_t cost_each = std::max<size_t>(line.waiting.front().items.cost_each, 1);
  return std::clamp<size_t>(options_.max_cost / cost_each, 1, options_.max_batch);
}

Batch BatchQueue::take_from(Lines::iterator line) {
  std::deque<Waiting>& waiting = line->second.waiting;
  by_age_.erase(waiting.front().arrival);
  Batch batch;
  for (size_t room = capacity(line->second); room > 0 && !waiting.empty();) {
    room -= batch.emplace_back(take_front(waiting.front().items, room)).count;
    if (waiting.front().items.count == 0) waiting.pop_front();
  }
  line->second.count -= count_items(batch);
  size_ -= count_items(batch);
  relist(line);
  return batch;
}

void BatchQueue::relist(Lines::iterator line) {
  if (line->second.waiting.empty()) {
    lines_.erase(line);
  } else {
    by_age_[line->second.waiting.front().arrival] = line;
  }
}

}  // namespace mlctl::serve
