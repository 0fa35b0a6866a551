#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace mlctl::model {

// A device's memory. Only that device may look behind the pointer.
using Buffer = std::unique_ptr<void, void (*)(void*)>;

// A row-major view of 4-byte values in a Buffer.
struct Matrix {
  void* buffer = nullptr;
  size_t offset = 0;  // Like the stride, in values.
  size_t rows = 0;
  size_t columns = 0;
  size_t stride = 0;

  Matrix column_range(size_t first, size_t count) const { return {buffer, offset + first, rows, count, stride}; }
  bool empty() const { return rows == 0 || columns == 0; }
};

struct Factor {
  Matrix matrix;
  bool transposed = false;
};

// The part of a factorization machine that reads one table.
struct Lookup {
  Matrix table;      // Each row: an embedding, which may be empty, then a first-order weight.
  Matrix positions;  // int32: for each example and field, a row of `table`.
};

// The operations over which models are written. Each kind of device implements them once.
class Device {
 public:
  enum class Write : uint8_t { Overwrite, Add };

  virtual ~Device() = default;

  virtual Buffer allocate(size_t bytes) = 0;
  virtual void upload(std::span<const std::byte> from, Matrix to) = 0;
  virtual void download(Matrix from, std::span<float> to) = 0;
  virtual void zero(Matrix matrix) = 0;

  virtual void matmul(Factor left, Factor right, Matrix product, Write write) = 0;
  virtual void add_bias(Matrix bias, Matrix values) = 0;
  virtual void add_bias_relu(Matrix bias, Matrix values) = 0;
  virtual void relu_backward(Matrix activations, Matrix gradients) = 0;
  virtual void sum_rows(Matrix values, Matrix sum) = 0;

  // Adds the first-order weights, and the dot product of each pair of embeddings, to `logits`.
  // Lays the embeddings side by side in `embeddings`.
  virtual void interact(Lookup lookup, Matrix embeddings, Matrix logits) = 0;
  virtual void interact_backward(Lookup lookup, Matrix embedding_gradients, Matrix logit_gradients,
                                 Matrix table_gradients) = 0;  // Adds to `table_gradients`.

  // The gradient of the mean log loss: `share` of it at these logits, and the rest at the logits plus `shift`.
  virtual void log_loss_backward(Matrix logits, Matrix labels, float share, float shift, Matrix logit_gradients) = 0;
};

// Matrix products use `threads` threads.
std::unique_ptr<Device> make_cpu_device(int threads);

}  // namespace mlctl::model
