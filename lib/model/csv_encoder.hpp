#pragma once

#include <optional>
#include <vector>

#include "lib/data/csv.hpp"
#include "lib/model/schema.hpp"

namespace mlctl::model {

// In a file separated by semicolons a comma in a number is the decimal mark, as spreadsheets write it.
std::optional<float> parse_csv_number(std::string_view cell, char separator);

// Turns the records of one file into Rows. Columns are found by name, so their order is free and others are ignored.
class CsvEncoder {
 public:
  enum class Labels : uint8_t { Required, Ignored };

  // Keeps a reference to `schema`.
  static Result<CsvEncoder> open(const Path& path, const Schema& schema, Labels labels);

  const data::CsvFile& file() const { return file_; }

  // Adds one row, or none if the record is bad.
  Result<> encode(const data::Record& record, Rows& rows);

 private:
  CsvEncoder(data::CsvFile file, const Schema& schema)
      : file_(std::move(file)), schema_(&schema), splitter_(file_.dialect().separator) {}

  data::CsvFile file_;
  const Schema* schema_;
  data::FieldSplitter splitter_;
  std::vector<size_t> feature_fields_;
  std::optional<size_t> label_field_;
};

}  // namespace mlctl::model
