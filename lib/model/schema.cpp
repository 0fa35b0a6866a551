#include "lib/model/schema.hpp"

#include <absl/strings/match.h>
#include <xxhash.h>

#include <algorithm>
#include <cmath>

#include "lib/data/cells.hpp"

namespace mlctl::model {
namespace {

constexpr uint64_t kMissingBucket = UINT32_MAX;

// Has no branch to mispredict, which makes it several times faster than std::upper_bound on short lists.
uint64_t bucket_of(const std::vector<float>& boundaries, float value) {
  size_t first = 0;
  size_t count = boundaries.size();
  for (; count > 1; count -= count / 2) first += boundaries[first + (count / 2)] <= value ? count / 2 : 0;
  return first + (count == 1 && boundaries[first] <= value ? 1 : 0);
}

}  // namespace

std::optional<bool> LabelColumn::parse(std::string_view cell) const {
  if (positive.empty()) return data::parse_flag(cell);
  cell = data::canonical_category(cell);
  if (absl::EqualsIgnoreCase(cell, positive)) return true;
  if (absl::EqualsIgnoreCase(cell, negative)) return false;
  return std::nullopt;
}

std::vector<std::string> Schema::feature_names() const {
  std::vector<std::string> names;
  names.reserve(numeric.size() + categorical.size());
  for (const NumericColumn& column : numeric) names.push_back(column.name);
  names.insert(names.end(), categorical.begin(), categorical.end());
  return names;
}

void Rows::add_number(const Schema& schema, size_t column, float value) {
  const NumericColumn& scale = schema.numeric[column];
  const bool missing = std::isnan(value);
  ids[kBuckets].push_back((column << 32) | (missing ? kMissingBucket : bucket_of(scale.boundaries, value)));
  // Nearly linear about the centre and logarithmic far from it, so that an outlier cannot swamp the rest.
  constexpr float kFarthest = 1e9;
  const float distance = missing ? 0 : std::clamp((value - scale.center) / scale.spread, -kFarthest, kFarthest);
  numbers.push_back(std::copysign(std::log(1 + std::abs(distance)), distance));
}

void Rows::add_category(size_t column, std::string_view cell) {
  cell = data::canonical_category(cell);
  ids[kCategories].push_back(XXH3_64bits_withSeed(cell.data(), cell.size(), column));
}

void Rows::truncate(size_t kept, const Schema& schema) {
  count = kept;
  ids[kCategories].resize(kept * schema.categorical.size());
  ids[kBuckets].resize(kept * schema.numeric.size());
  numbers.resize(kept * schema.numeric.size());
  labels.resize(std::min(kept, labels.size()));
}

}  // namespace mlctl::model
