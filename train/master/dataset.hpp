#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "lib/data/csv.hpp"
#include "train/roles.hpp"

namespace mlctl::train {

struct DataFile {
  Path path;               // Absolute, for the workers.
  uint64_t first_row = 0;  // Rows are counted from 0 across the job's files.
};

struct TaskRows {
  uint32_t file = 0;
  data::Range range;
  uint64_t first_row = 0;
  uint64_t rows = 0;
};

struct SampledRow {
  uint64_t rank = 0;  // mix(seed, its number)
  uint32_t file = 0;
  std::string text;
};

// What one sweep over the data tells the master.
struct Dataset {
  std::vector<DataFile> files;
  std::vector<TaskRows> tasks;
  uint64_t rows = 0;
  uint64_t rows_per_task = 0;
  uint64_t checksum = 0;
  std::vector<SampledRow> sample;  // The rows of the lowest ranks, in order: all, or a fair draw.
};

Result<Dataset> scan_dataset(const JobOptions& job);

// With a hint about --label where the file has no such column.
Result<data::CsvFile> open_labelled(const Path& path, const std::string& label);

}  // namespace mlctl::train
