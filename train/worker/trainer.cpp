#include "train/worker/trainer.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include "lib/model/metrics.hpp"

namespace mlctl::train {
namespace {

constexpr size_t kMostOpenFiles = 128;

}  // namespace

Trainer::Trainer(v1::Plan plan, const model::ModelSpec& spec, int threads, ParameterClient::Peers peers,
                 ParameterClient::KeepWaiting keep_going)
    : plan_(std::move(plan)),
      network_(spec, model::make_cpu_device(threads)),
      keep_going_(std::move(keep_going)),
      client_(spec, std::move(peers), keep_going_) {}

Result<uint64_t> Trainer::add_task(const v1::Task& task) {
  const size_t before = rows_.count;
  if (const Result<> read = read_rows(task); !read) {
    rows_.truncate(before, network_.spec().schema);
    return read.error();
  }
  return rows_.count - before;
}

Result<model::CsvEncoder*> Trainer::encoder_for(uint32_t file) {
  if (!encoders_.contains(file)) {
    if (encoders_.size() >= kMostOpenFiles) encoders_.erase(encoders_.begin());
    encoders_.emplace(file,
                      MLCTL_TRY(model::CsvEncoder::open(plan_.files(static_cast<int>(file)), network_.spec().schema,
                                                        model::CsvEncoder::Labels::Required)));
  }
  return &encoders_.at(file);
}

Result<> Trainer::read_rows(const v1::Task& task) {
  model::CsvEncoder* encoder = MLCTL_TRY(encoder_for(task.file()));
  data::RecordReader reader = encoder->file().read({task.begin(), task.end(), task.first_line()});
  uint64_t row = task.first_row();
  while (const std::optional<data::Record> record = MLCTL_TRY(reader.next())) {
    MLCTL_TRY(encoder->encode(*record, rows_));
    if (mix(plan_.seed(), row++) < plan_.holdout_below()) rows_.truncate(rows_.count - 1, network_.spec().schema);
  }
  if (row - task.first_row() != task.rows()) {
    return failure(Code::DataCorrupt, "{} has changed since the job began", encoder->file().path().string());
  }
  return {};
}

Result<double> Trainer::train(uint64_t shuffle) {
  std::vector<uint32_t> order(rows_.count);
  std::ranges::iota(order, 0);
  std::ranges::shuffle(order, std::mt19937_64(mix(plan_.seed(), shuffle)));
  const Result<double> loss = order.empty() ? 0.0 : run_steps(order);
  rows_.truncate(0, network_.spec().schema);
  return loss;
}

// While one batch is computed, the gradients of the one before it and the weights for the one after it are in flight.
// So a batch's weights always lack exactly one of this worker's updates, and one worker is repeatable.
Result<double> Trainer::run_steps(std::span<const uint32_t> order) {
  const size_t steps = (order.size() + plan_.batch() - 1) / plan_.batch();
  const auto batch_at = [&](size_t step) {  // Of even sizes: a last batch of three rows would be a noisy step.
    const Slice slice = slice_of(order.size(), step, steps);
    return builder_.build(rows_, order.subspan(slice.offset, slice.size));
  };
  model::Batch previous;
  model::Batch current = batch_at(0);
  client_.begin_step(nullptr, gradients_, &current);
  double loss = 0;
  for (size_t step = 0; step < steps; ++step) {
    model::Batch next = step + 1 < steps ? batch_at(step + 1) : model::Batch();
    MLCTL_TRY(client_.end_step(weights_));
    MLCTL_TRY(keep_going_(0s));
    client_.begin_step(step > 0 ? &previous : nullptr, gradients_, next.size > 0 ? &next : nullptr);

    network_.set_dense(weights_.dense);
    loss += model::summed_log_loss(network_.forward(current, weights_.rows), current.labels);
    if (!std::isfinite(loss)) return failure(Code::NumericDiverged, "the training loss is no longer finite");
    network_.backward(current.labels, plan_.mean_error_weight(), gradients_);
    previous = std::exchange(current, std::move(next));
  }
  MLCTL_TRY(client_.end_step(weights_));
  client_.begin_step(&previous, gradients_, nullptr);
  MLCTL_TRY(client_.end_step(weights_));
  return loss / static_cast<double>(order.size());
}

}  // namespace mlctl::train
