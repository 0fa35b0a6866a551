#include "lib/model/batch.hpp"

#include <numeric>

namespace mlctl::model {
namespace {

template <class T>
std::span<const T> row_of(const std::vector<T>& values, const Rows& rows, size_t row) {
  const size_t width = values.size() / rows.count;
  return std::span(values).subspan(row * width, width);
}

}  // namespace

Batch BatchBuilder::build(const Rows& rows, std::span<const uint32_t> chosen) {
  Batch batch{.size = chosen.size()};
  for (const Table table : kTables) {
    position_of_.erase(position_of_.begin(), position_of_.end());  // Unlike clear(), this keeps the capacity.
    std::vector<uint64_t> all;  // Copied first, so that the cache misses of a shuffled order overlap.
    for (const uint32_t row : chosen) {
      const auto ids = row_of(rows.ids[table], rows, row);
      all.insert(all.end(), ids.begin(), ids.end());
    }
    batch.positions[table].reserve(all.size());
    for (const uint64_t id : all) {
      const auto [entry, is_new] = position_of_.try_emplace(id, batch.ids[table].size());
      if (is_new) batch.ids[table].push_back(id);
      batch.positions[table].push_back(entry->second);
    }
  }
  for (const uint32_t row : chosen) {
    const auto numbers = row_of(rows.numbers, rows, row);
    batch.numbers.insert(batch.numbers.end(), numbers.begin(), numbers.end());
    if (!rows.labels.empty()) batch.labels.push_back(rows.labels[row]);
  }
  return batch;
}

Batch BatchBuilder::build(const Rows& rows, size_t first, size_t count) {
  std::vector<uint32_t> chosen(count);
  std::ranges::iota(chosen, first);
  return build(rows, chosen);
}

}  // namespace mlctl::model
