#include "serve/batching/scheduler.hpp"

#include <algorithm>
#include <ranges>

#include "lib/base/text.hpp"

namespace mlctl::serve {
namespace {

constexpr size_t kMostQueuedBytes = size_t{512} << 20;
constexpr size_t kBookkeepingPerTensor = 512;  // With its part and its place in the queue, as measured.
constexpr size_t kMostFailedItemsSought = 100;

size_t bytes_in(const Tensors& tensors) {
  size_t bytes = kBookkeepingPerTensor * tensors.size();
  for (const Tensor& tensor : tensors) bytes += tensor.raw().size();
  return bytes;
}

bool all_have_rows(const Tensors& tensors, size_t rows) {
  return rows > 0 && std::ranges::all_of(tensors, [&](const Tensor& tensor) { return tensor.rows() == rows; });
}

// Rows share a batch only with rows of the very same shape, because padding could change an answer. The cost is that
// of a row's bytes, rounded up to a power of two where strings make it vary.
std::pair<BatchQueue::Group, size_t> group_and_cost(const Tensors& inputs) {
  BatchQueue::Group group;
  size_t cost = 0;
  for (const Tensor& tensor : inputs) {
    group.insert(group.end(), tensor.shape.begin() + 1, tensor.shape.end());
    group.push_back(-1);
    const size_t bytes = tensor.raw().size() / tensor.rows();
    constexpr size_t kShortString = 1024;
    cost += tensor.type() == DataType::Bytes ? std::bit_ceil(std::max(bytes, kShortString)) : bytes;
  }
  group.push_back(static_cast<int64_t>(cost));
  return {std::move(group), cost};
}

Result<Tensors> join(std::map<size_t, Tensors>& pieces) {
  Tensors joined = std::move(pieces.begin()->second);
  for (const Tensors& piece : pieces | std::views::values | std::views::drop(1)) {
    if (!std::ranges::equal(joined, piece, &Tensor::has_rows_like)) {
      return failure(Code::ModelFailed, "the model gave outputs of different shapes for items of the same shape");
    }
    append_rows(joined, piece, 0, piece[0].rows());
  }
  return joined;
}

Report blame(const std::map<size_t, Report>& failed_items) {
  const auto& [index, why] = *failed_items.begin();
  Report report =
      failure(Code::ModelFailed, "item {}{}: {}", index,
              failed_items.size() > 1 ? fmt::format(" and {} more", failed_items.size() - 1) : "", why.message);
  report.evidence = why.evidence;
  report.details["failed_items"] = failed_items | std::views::keys | std::ranges::to<std::vector>();
  return report;
}

}  // namespace

Report too_many_items() {
  return failure(Code::RequestInvalid, "the request has more than the limit of {}",
                 count_of(kMostItemsPerRequest, "item"))
      .with_hint("split it into several requests");
}

Scheduler::Scheduler(const ModelOptions& options)
    : options_(options), queue_({.max_batch = options.max_batch, .max_wait = options.max_wait}) {}

void Scheduler::submit(Parts parts, bool batched, TimePoint now, Answer answer_with) {
  ++counters_.requests;
  Request request{.answer = std::move(answer_with), .deadline = now + options_.timeout};
  for (Tensors& inputs : parts) {
    const bool by_rows = batched && all_have_rows(inputs, inputs[0].rows());
    const size_t items = by_rows ? inputs[0].rows() : 1;
    request.bytes += bytes_in(inputs);
    request.parts.push_back({std::move(inputs), by_rows, request.items_left});
    request.items_left += items;
  }
  const auto refuse = [&](const Report& why) {
    ++counters_.failures;
    request.answer(why);
  };
  if (request.items_left > kMostItemsPerRequest) return refuse(too_many_items());
  if (requests_.size() >= options_.max_queue || (!requests_.empty() && bytes_ + request.bytes > kMostQueuedBytes)) {
    return refuse(
        failure(Code::Overloaded, "the model's queue is full, with {}", count_of(requests_.size(), "request")));
  }
  bytes_ += request.bytes;
  const auto entry = requests_.emplace_hint(requests_.end(), ++last_id_, std::move(request));
  enqueue(entry->first, entry->second, now);
  if (entry->second.items_left == 0) finish(entry);
}

void Scheduler::enqueue(RequestId id, Request& request, TimePoint now) {
  for (size_t index = 0; index < request.parts.size(); ++index) {
    const Part& part = request.parts[index];
    if (part.by_rows) {
      const auto [group, cost] = group_and_cost(part.inputs);
      queue_.push(group, {id, index, 0, part.inputs[0].rows(), cost}, now);
    } else {
      queue_.push({}, {id, index, 0, 1, SIZE_MAX}, now);
    }
  }
}

std::optional<Scheduler::Dispatch> Scheduler::next(TimePoint now) {
  expire(now);
  std::optional<Batch> batch = queue_.take(now);
  if (!batch) return std::nullopt;
  Dispatch dispatch{.batch = std::move(*batch)};
  for (const Items& items : dispatch.batch) {
    const Part& part = requests_.at(items.request).parts[items.part];
    if (part.by_rows) {
      append_rows(dispatch.inputs, part.inputs, items.first, items.count);
    } else {
      dispatch.inputs = part.inputs;
    }
  }
  ++counters_.batches;
  counters_.items += count_items(dispatch.batch);
  return dispatch;
}

void Scheduler::succeeded(const Batch& batch, Tensors outputs) {
  const Batch wanted = still_wanted(batch);
  if (wanted.empty()) return;
  const bool by_rows = requests_.at(wanted[0].request).parts[wanted[0].part].by_rows;
  if (by_rows && !all_have_rows(outputs, count_items(batch))) {
    return failed(batch, failure(Code::ModelFailed, "the model did not give one row of output for each row of input"),
                  Cause::ModelError);
  }
  size_t row = 0;
  for (const Items& items : batch) {
    const size_t first_row = std::exchange(row, row + items.count);
    const auto request = requests_.find(items.request);
    if (request == requests_.end()) continue;
    Tensors& piece = request->second.parts[items.part].outputs[items.first];
    if (batch.size() == 1) {
      piece.swap(outputs);
    } else {
      append_rows(piece, outputs, first_row, items.count);
    }
    request->second.items_left -= items.count;
    if (request->second.items_left == 0) finish(request);
  }
}

void Scheduler::failed(const Batch& batch, const Report& why, Cause cause) {
  const Batch wanted = still_wanted(batch);
  if (count_items(batch) > 1 || wanted.empty()) return queue_.push_halves(wanted);

  const Items& item = wanted[0];
  const auto entry = requests_.find(item.request);
  Request& request = entry->second;
  // One death may have had nothing to do with the item.
  if (cause == Cause::WorkerDied && !std::exchange(request.saw_worker_die, true)) return queue_.push_alone(wanted);
  request.failed_items[request.parts[item.part].first_item + item.first] = why;
  --request.items_left;
  // Finding more such items would cost a restart for each.
  if (request.items_left == 0 || cause == Cause::WorkerDied || request.failed_items.size() >= kMostFailedItemsSought)
    finish(entry);
}

void Scheduler::expire(TimePoint now) {
  while (!requests_.empty() && requests_.begin()->second.deadline <= now) {
    answer(requests_.begin(),
           failure(Code::Timeout, "the model did not answer within {}", format_duration(options_.timeout))
               .with_hint("send less at once, or raise --timeout or --workers"));
  }
}

void Scheduler::fail_all(const Report& why) {
  while (!requests_.empty()) answer(requests_.begin(), why);
}

std::optional<TimePoint> Scheduler::next_deadline() const {
  return requests_.empty() ? std::nullopt : std::optional(requests_.begin()->second.deadline);
}

void Scheduler::finish(Requests::iterator request) {
  if (!request->second.failed_items.empty()) return answer(request, blame(request->second.failed_items));
  Parts outputs;
  for (Part& part : request->second.parts) {
    Result<Tensors> joined = join(part.outputs);
    if (!joined) return answer(request, joined.error());
    outputs.push_back(std::move(*joined));
  }
  answer(request, std::move(outputs));
}

void Scheduler::answer(Requests::iterator request, Result<Parts> result) {
  if (request->second.items_left > 0) queue_.remove(request->first);
  if (!result) ++counters_.failures;
  bytes_ -= request->second.bytes;
  requests_.extract(request).mapped().answer(std::move(result));
}

Batch Scheduler::still_wanted(const Batch& batch) const {
  return batch | std::views::filter([&](const Items& items) { return requests_.contains(items.request); }) |
         std::ranges::to<Batch>();
}

}  // namespace mlctl::serve
