#include "lib/model/network.hpp"

#include "lib/model/metrics.hpp"

namespace mlctl::model {
namespace {

using enum Device::Write;

// Indexes into ModelSpec::dense_parameters.
constexpr size_t kBias = 0;
constexpr size_t kNumbersWeight = 1;
constexpr size_t weight_of(size_t layer) { return 2 + (2 * layer); }
constexpr size_t bias_of(size_t layer) { return weight_of(layer) + 1; }

Factor transposed(Matrix matrix) { return {matrix, true}; }

}  // namespace

Network::Network(ModelSpec spec, std::unique_ptr<Device> device)
    : spec_(std::move(spec)),
      layout_(spec_.dense_parameters()),
      device_(std::move(device)),
      activations_(spec_.hidden.size() + 1),
      activation_gradients_(spec_.hidden.size() + 1) {
  resize(dense_, 1, spec_.dense_size());
}

void Network::set_dense(std::span<const float> weights) { device_->upload(std::as_bytes(weights), dense_); }

std::span<const float> Network::forward(const Batch& batch, const PerTable<std::vector<float>>& table_rows) {
  const Matrix input = resize(activations_[0], batch.size, spec_.deep_input_width());
  device_->zero(resize(logits_, batch.size, 1));
  device_->add_bias(parameter(dense_, kBias), logits_);
  device_->upload(std::as_bytes(std::span(batch.numbers)), numbers_in(input));
  device_->matmul({numbers_in(input)}, {parameter(dense_, kNumbersWeight)}, logits_, Add);

  for (const Table table : kTables) {
    const Lookup lookup{resize(tables_[table], batch.ids[table].size(), spec_.tables()[table].width),
                        resize(positions_[table], batch.size, batch.positions[table].size() / batch.size)};
    device_->upload(std::as_bytes(std::span(table_rows[table])), lookup.table);
    device_->upload(std::as_bytes(std::span(batch.positions[table])), lookup.positions);
    device_->interact(lookup, embeddings_in(input, table), logits_);
  }
  if (!spec_.hidden.empty()) deep_forward();

  host_logits_.resize(batch.size);
  device_->download(logits_, host_logits_);
  return host_logits_;
}

void Network::deep_forward() {
  const size_t depth = spec_.hidden.size();
  for (size_t layer = 0; layer < depth; ++layer) {
    const Matrix output = resize(activations_[layer + 1], logits_.rows, spec_.hidden[layer]);
    device_->matmul({activations_[layer]}, {parameter(dense_, weight_of(layer))}, output, Overwrite);
    device_->add_bias_relu(parameter(dense_, bias_of(layer)), output);
  }
  device_->matmul({activations_[depth]}, {parameter(dense_, weight_of(depth))}, logits_, Add);
}

void Network::backward(std::span<const float> labels, float mean_error_weight, Parameters& gradients) {
  resize(dense_gradients_, 1, dense_.columns);
  device_->upload(std::as_bytes(labels), resize(labels_, logits_.rows, 1));
  device_->log_loss_backward(logits_, labels_, mean_error_weight, best_shift(host_logits_, labels),
                             resize(logit_gradients_, logits_.rows, 1));
  device_->sum_rows(logit_gradients_, parameter(dense_gradients_, kBias));
  device_->matmul(transposed(numbers_in(activations_[0])), {logit_gradients_},
                  parameter(dense_gradients_, kNumbersWeight), Overwrite);

  if (spec_.hidden.empty()) {
    device_->zero(resize(activation_gradients_[0], logits_.rows, activations_[0].columns));
  } else {
    deep_backward();
  }

  for (const Table table : kTables) {
    const Matrix target = resize(table_gradients_[table], tables_[table].rows, tables_[table].columns);
    device_->zero(target);
    device_->interact_backward({tables_[table], positions_[table]}, embeddings_in(activation_gradients_[0], table),
                               logit_gradients_, target);
    gradients.rows[table].resize(target.rows * target.columns);
    device_->download(target, gradients.rows[table]);
  }
  gradients.dense.resize(dense_.columns);
  device_->download(dense_gradients_, gradients.dense);
}

void Network::deep_backward() {
  Matrix from_above = logit_gradients_;
  for (size_t layer = spec_.hidden.size();; --layer) {
    const Matrix input = activations_[layer];
    const Matrix to_below = resize(activation_gradients_[layer], input.rows, input.columns);
    device_->matmul(transposed(input), {from_above}, parameter(dense_gradients_, weight_of(layer)), Overwrite);
    device_->matmul({from_above}, transposed(parameter(dense_, weight_of(layer))), to_below, Overwrite);
    if (layer == 0) return;
    device_->relu_backward(input, to_below);
    device_->sum_rows(to_below, parameter(dense_gradients_, bias_of(layer - 1)));
    from_above = to_below;
  }
}

Matrix Network::resize(Storage& storage, size_t rows, size_t columns) {
  if (rows * columns > storage.capacity) {
    storage.capacity = rows * columns * 9 / 8;  // The number of distinct ids varies a little between batches.
    storage.owned = device_->allocate(storage.capacity * sizeof(float));
  }
  return static_cast<Matrix&>(storage) = {storage.owned.get(), 0, rows, columns, columns};
}

Matrix Network::parameter(const Storage& all, size_t index) const {
  const DenseSpec& part = layout_[index];
  return {all.buffer, part.offset, part.rows, part.columns, part.columns};
}

Matrix Network::embeddings_in(Matrix input, Table table) const {
  return input.column_range(0, table == kCategories ? input.columns - spec_.schema.numeric.size() : 0);
}

Matrix Network::numbers_in(Matrix input) const {
  return input.column_range(input.columns - spec_.schema.numeric.size(), spec_.schema.numeric.size());
}

}  // namespace mlctl::model
