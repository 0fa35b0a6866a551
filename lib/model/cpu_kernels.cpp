#include "lib/model/cpu_kernels.hpp"

// Highway includes this file once for each instruction set. AVX-512, AVX2 and the baseline are enough.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "lib/model/cpu_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace mlctl::model::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kLanes;
using Vector = hn::Vec<hn::ScalableTag<float>>;

// The vector that starts at `at` in an array of `size` values, of which the last may be partial.
struct Chunk {
  size_t at;
  size_t size;

  bool whole() const { return size - at >= hn::Lanes(kLanes); }
  Vector load(const float* array) const {
    return whole() ? hn::LoadU(kLanes, array + at) : hn::LoadN(kLanes, array + at, size - at);
  }
  void store(Vector value, float* array) const {
    whole() ? hn::StoreU(value, kLanes, array + at) : hn::StoreN(value, kLanes, array + at, size - at);
  }
  explicit operator bool() const { return at < size; }
  void next() { at += hn::Lanes(kLanes); }
};

std::span<const int32_t> positions_of(const Lookup& lookup, size_t example) {
  return {reinterpret_cast<const int32_t*>(row(lookup.positions, example)), lookup.positions.columns};
}

void add_bias(Matrix bias, Matrix values, float floor) {
  const Vector lowest = hn::Set(kLanes, floor);
  for (size_t r = 0; r < values.rows; ++r) {
    for (Chunk c{0, values.columns}; c; c.next()) {
      const Vector sum = c.load(row(values, r)) + c.load(row(bias, 0));
      c.store(hn::IfThenElse(sum < lowest, lowest, sum), row(values, r));  // Unlike Max, this keeps a NaN.
    }
  }
}

void relu_backward(Matrix activations, Matrix gradients) {
  for (size_t r = 0; r < gradients.rows; ++r) {
    for (Chunk c{0, gradients.columns}; c; c.next()) {
      const auto active = c.load(row(activations, r)) > hn::Zero(kLanes);
      c.store(hn::IfThenElseZero(active, c.load(row(gradients, r))), row(gradients, r));
    }
  }
}

void sum_rows(Matrix values, Matrix sum) {
  for (Chunk c{0, values.columns}; c; c.next()) {
    Vector total = hn::Zero(kLanes);
    for (size_t r = 0; r < values.rows; ++r) total += c.load(row(values, r));
    c.store(total, row(sum, 0));
  }
}

// The sum over pairs, in one sweep: each embedding times the sum of those before it.
void interact(Lookup lookup, Matrix embeddings, Matrix logits) {
  const size_t dim = lookup.table.columns - 1;
  for (size_t example = 0; example < logits.rows; ++example) {
    const auto positions = positions_of(lookup, example);
    Vector pairs = hn::Zero(kLanes);
    for (Chunk c{0, dim}; c; c.next()) {
      Vector before = hn::Zero(kLanes);
      for (size_t field = 0; field < positions.size(); ++field) {
        const Vector embedding = c.load(row(lookup.table, positions[field]));
        c.store(embedding, row(embeddings, example) + (field * dim));
        pairs = hn::MulAdd(embedding, before, pairs);
        before += embedding;
      }
    }
    float logit = hn::ReduceSum(kLanes, pairs);
    for (const int32_t position : positions) logit += row(lookup.table, position)[dim];
    *row(logits, example) += logit;
  }
}

void interact_backward(Lookup lookup, Matrix embedding_gradients, Matrix logit_gradients, Matrix table_gradients) {
  const size_t dim = lookup.table.columns - 1;
  for (size_t example = 0; example < logit_gradients.rows; ++example) {
    const auto positions = positions_of(lookup, example);
    const float gradient = *row(logit_gradients, example);
    for (Chunk c{0, dim}; c; c.next()) {
      Vector sum = hn::Zero(kLanes);
      for (const int32_t position : positions) sum += c.load(row(lookup.table, position));
      for (size_t field = 0; field < positions.size(); ++field) {
        float* target = row(table_gradients, positions[field]);
        const Vector others = sum - c.load(row(lookup.table, positions[field]));
        const Vector from_above = c.load(row(embedding_gradients, example) + (field * dim));
        c.store(c.load(target) + hn::MulAdd(hn::Set(kLanes, gradient), others, from_above), target);
      }
    }
    for (const int32_t position : positions) row(table_gradients, position)[dim] += gradient;
  }
}

void adagrad_step(float rate, std::span<const float> gradients, float* weights, float* squares) {
  // Keeps the first steps in proportion to their gradients, so that an id seen once does not move at the full rate.
  const Vector initial_square = hn::Set(kLanes, 1e-5F);
  for (Chunk c{0, gradients.size()}; c; c.next()) {
    const Vector gradient = c.load(gradients.data());
    const Vector square = hn::MulAdd(gradient, gradient, c.load(squares));
    c.store(square, squares);
    c.store(c.load(weights) - (hn::Set(kLanes, rate) * gradient / hn::Sqrt(square + initial_square)), weights);
  }
}

}  // namespace
}  // namespace mlctl::model::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mlctl::model::cpu {

void add_bias(Matrix bias, Matrix values, float floor) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(add_bias)(bias, values, floor);
}

void relu_backward(Matrix activations, Matrix gradients) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(relu_backward)(activations, gradients);
}

void sum_rows(Matrix values, Matrix sum) { HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(sum_rows)(values, sum); }

void interact(Lookup lookup, Matrix embeddings, Matrix logits) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(interact)(lookup, embeddings, logits);
}

void interact_backward(Lookup lookup, Matrix embedding_gradients, Matrix logit_gradients, Matrix table_gradients) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(interact_backward)(lookup, embedding_gradients, logit_gradients, table_gradients);
}

void adagrad_step(float rate, std::span<const float> gradients, float* weights, float* squares) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(adagrad_step)(rate, gradients, weights, squares);
}

}  // namespace mlctl::model::cpu
#endif
