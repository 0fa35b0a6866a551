#include <algorithm>
#include <cmath>

#include "lib/base/random.hpp"
#include "serve/worker/backend.hpp"

namespace mlctl::serve {
namespace {

constexpr int64_t kRows = 5;

struct Attempt {
  int64_t free_size;       // For each other axis whose size the model leaves open.
  int64_t integers_below;  // Integers are often indexes, which must stay in range.
};

Scalar made_up_value(DataType type, uint64_t bits, int64_t row, Attempt attempt) {
  constexpr auto kWords = std::to_array<std::string_view>({"a", "the cat", "1", "yes", "two words"});
  switch (type) {
    case DataType::Bool: return bits % 2 == 0;
    case DataType::Bytes: return kWords[bits % kWords.size()];
    case DataType::Fp16:
    case DataType::Bf16:
    case DataType::Fp32:
    case DataType::Fp64:  // Rows of different scales show up statistics that are taken over the batch.
      return static_cast<double>(symmetric_uniform(bits)) * static_cast<double>(row + 1);
    default: return bits % attempt.integers_below;
  }
}

Tensors made_up_inputs(const Signature& signature, Attempt attempt) {
  Tensors inputs;
  for (const TensorSpec& spec : signature.inputs) {
    Tensor& tensor = inputs.emplace_back(spec.type, spec.shape);
    std::ranges::replace_if(tensor.shape, [](int64_t dim) { return dim < 0; }, attempt.free_size);
    tensor.shape[0] = kRows;
    const int64_t size = std::ranges::fold_left(tensor.shape, int64_t{1}, std::multiplies());
    for (int64_t i = 0; i < size; ++i) {
      std::ignore = tensor.append(made_up_value(spec.type, mix(inputs.size(), i), i * kRows / size, attempt));
    }
  }
  return inputs;
}

struct Comparison {
  bool same = true;
  bool saw_a_number = false;  // Outputs that are all NaN prove nothing.

  // Kernels add up in another order for another batch size, so floats may differ in their last digits.
  void add(const Tensor& a, const Tensor& b) {
    same = same && a.shape == b.shape;
    double largest = 0;
    double largest_difference = 0;
    for (size_t i = 0; same && i < a.size(); ++i) {
      const Scalar x = a.at(i);
      const Scalar y = b.at(i);
      const auto* number = std::get_if<double>(&x);
      if (number == nullptr || !std::isfinite(*number) || !std::isfinite(std::get<double>(y))) {
        same = x == y || (number != nullptr && std::isnan(*number) && std::isnan(std::get<double>(y)));
        saw_a_number |= number == nullptr;
        continue;
      }
      saw_a_number = true;
      largest = std::max(largest, std::abs(*number));
      largest_difference = std::max(largest_difference, std::abs(*number - std::get<double>(y)));
    }
    const bool coarse = a.type() == DataType::Fp16 || a.type() == DataType::Bf16;
    same = same && largest_difference <= largest * (coarse ? 1e-2 : 1e-4);
  }
};

bool rows_are_independent(Backend& backend, const Tensors& inputs, const Tensors& together) {
  if (!std::ranges::all_of(together, [](const Tensor& output) { return output.rows() == kRows; })) return false;
  Comparison comparison;
  for (size_t row = 0; row < kRows && comparison.same; ++row) {
    Tensors input;
    Tensors expected;
    append_rows(input, inputs, row, 1);
    append_rows(expected, together, row, 1);
    const Result<Tensors> alone = backend.run(input);
    if (!alone) return false;
    for (size_t i = 0; i < expected.size(); ++i) comparison.add(expected[i], (*alone)[i]);
  }
  return comparison.same && comparison.saw_a_number;
}

}  // namespace

bool probe_batching(Backend& backend) {
  constexpr double kMostElements = 1 << 26;
  for (const Attempt attempt : {Attempt{8, 8}, Attempt{8, 2}, Attempt{64, 2}, Attempt{224, 2}}) {
    for (const TensorSpec& spec : backend.signature.inputs) {
      double elements = 1;
      for (const int64_t dim : spec.shape) elements *= static_cast<double>(dim < 0 ? attempt.free_size : dim);
      if (spec.shape.empty() || spec.shape[0] >= 0 || elements > kMostElements) return false;
    }
    const Tensors inputs = made_up_inputs(backend.signature, attempt);
    if (const Result<Tensors> together = backend.run(inputs)) return rows_are_independent(backend, inputs, *together);
  }
  return false;
}

}  // namespace mlctl::serve
