#include <dnnl.h>
#include <omp.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <new>

#include "lib/base/crash.hpp"
#include "lib/model/cpu_kernels.hpp"
#include "lib/model/device.hpp"
#include "lib/model/metrics.hpp"

namespace mlctl::model {
namespace {

using cpu::row;

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : threads_(threads) {}

  Buffer allocate(size_t bytes) override {
    static constexpr std::align_val_t kCacheLine{64};
    return {operator new(bytes, kCacheLine), [](void* memory) { operator delete(memory, kCacheLine); }};
  }

  void upload(std::span<const std::byte> from, Matrix to) override {
    const size_t row_bytes = to.columns * sizeof(float);
    MLCTL_CHECK(from.size() == to.rows * row_bytes);
    if (to.empty()) return;
    if (to.stride == to.columns) return void(std::memcpy(row(to, 0), from.data(), from.size()));
    for (size_t r = 0; r < to.rows; ++r) std::memcpy(row(to, r), &from[r * row_bytes], row_bytes);
  }

  void download(Matrix from, std::span<float> to) override {
    MLCTL_CHECK(from.stride == from.columns && to.size() == from.rows * from.columns);
    std::copy_n(row(from, 0), to.size(), to.begin());
  }

  void zero(Matrix matrix) override {
    MLCTL_CHECK(matrix.stride == matrix.columns);
    std::fill_n(row(matrix, 0), matrix.rows * matrix.columns, 0.0F);
  }

  void matmul(Factor left, Factor right, Matrix product, Write write) override {
    if (left.matrix.empty()) return;
    const auto dim = [](size_t size) { return static_cast<dnnl_dim_t>(size); };
    const size_t inner = left.transposed ? left.matrix.rows : left.matrix.columns;
    omp_set_num_threads(threads_);  // The setting belongs to the calling thread.
    const dnnl_status_t status =
        dnnl_sgemm(left.transposed ? 'T' : 'N', right.transposed ? 'T' : 'N', dim(product.rows), dim(product.columns),
                   dim(inner), 1, row(left.matrix, 0), dim(left.matrix.stride), row(right.matrix, 0),
                   dim(right.matrix.stride), write == Write::Add ? 1 : 0, row(product, 0), dim(product.stride));
    MLCTL_CHECK(status == dnnl_success);
  }

  void add_bias(Matrix bias, Matrix values) override { cpu::add_bias(bias, values, -INFINITY); }
  void add_bias_relu(Matrix bias, Matrix values) override { cpu::add_bias(bias, values, 0); }
  void relu_backward(Matrix activations, Matrix gradients) override { cpu::relu_backward(activations, gradients); }
  void sum_rows(Matrix values, Matrix sum) override { cpu::sum_rows(values, sum); }

  void interact(Lookup lookup, Matrix embeddings, Matrix logits) override { cpu::interact(lookup, embeddings, logits); }

  void interact_backward(Lookup lookup, Matrix embedding_gradients, Matrix logit_gradients,
                         Matrix table_gradients) override {
    cpu::interact_backward(lookup, embedding_gradients, logit_gradients, table_gradients);
  }

  void log_loss_backward(Matrix logits, Matrix labels, float share, float shift, Matrix logit_gradients) override {
    for (size_t r = 0; r < logits.rows; ++r) {
      const float prediction = std::lerp(sigmoid(*row(logits, r) + shift), sigmoid(*row(logits, r)), share);
      *row(logit_gradients, r) = (prediction - *row(labels, r)) / static_cast<float>(logits.rows);
    }
  }

 private:
  int threads_;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(int threads) { return std::make_unique<CpuDevice>(threads); }

}  // namespace mlctl::model
