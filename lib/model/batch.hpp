#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <span>
#include <vector>

#include "lib/model/schema.hpp"

namespace mlctl::model {

// The input of one step. Each distinct id is looked up, sent and updated once, however often it occurs.
struct Batch {
  size_t size = 0;
  PerTable<std::vector<uint64_t>> ids;       // Distinct.
  PerTable<std::vector<int32_t>> positions;  // For each row and column, where its id is in `ids`.
  std::vector<float> numbers;
  std::vector<float> labels;
};

// The weights that one batch needs, or their gradients.
struct Parameters {
  std::vector<float> dense;           // In the order of ModelSpec::dense_parameters.
  PerTable<std::vector<float>> rows;  // A table row for each of the batch's ids.
};

class BatchBuilder {
 public:
  Batch build(const Rows& rows, std::span<const uint32_t> chosen);
  Batch build(const Rows& rows, size_t first, size_t count);

 private:
  absl::flat_hash_map<uint64_t, int32_t> position_of_;  // Kept for its memory.
};

}  // namespace mlctl::model
