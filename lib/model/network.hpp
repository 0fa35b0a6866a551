#pragma once

#include <memory>
#include <span>
#include <vector>

#include "lib/model/batch.hpp"
#include "lib/model/device.hpp"
#include "lib/model/spec.hpp"

namespace mlctl::model {

// The forward and backward passes of a ModelSpec, on any device. Not thread-safe.
class Network {
 public:
  Network(ModelSpec spec, std::unique_ptr<Device> device);

  const ModelSpec& spec() const { return spec_; }

  // Dense weights stay on the device until they are set again.
  void set_dense(std::span<const float> weights);

  // The logits, valid until the next call.
  std::span<const float> forward(const Batch& batch, const PerTable<std::vector<float>>& table_rows);

  // The gradients for the batch that `forward` last saw. The loss is the mean log loss, in which the part that one
  // shift of all the logits could remove counts only `mean_error_weight` times.
  void backward(std::span<const float> labels, float mean_error_weight, Parameters& gradients);

 private:
  // A matrix whose buffer grows as needed.
  struct Storage : Matrix {
    Buffer owned{nullptr, nullptr};
    size_t capacity = 0;
  };

  Matrix resize(Storage& storage, size_t rows, size_t columns);
  Matrix parameter(const Storage& all, size_t index) const;
  Matrix embeddings_in(Matrix input, Table table) const;
  Matrix numbers_in(Matrix input) const;
  void deep_forward();
  void deep_backward();

  ModelSpec spec_;
  std::vector<DenseSpec> layout_;
  std::unique_ptr<Device> device_;

  Storage dense_, dense_gradients_;
  PerTable<Storage> tables_, table_gradients_, positions_;
  std::vector<Storage> activations_, activation_gradients_;  // The input, then each hidden layer.
  Storage logits_, logit_gradients_, labels_;
  std::vector<float> host_logits_;
};

}  // namespace mlctl::model
