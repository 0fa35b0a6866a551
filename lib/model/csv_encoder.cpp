#include "lib/model/csv_encoder.hpp"

#include "lib/base/text.hpp"
#include "lib/data/cells.hpp"

namespace mlctl::model {

std::optional<float> parse_csv_number(std::string_view cell, char separator) {
  return data::parse_number(cell, separator == ';' && cell.contains(',') ? ',' : '.');
}

Result<CsvEncoder> CsvEncoder::open(const Path& path, const Schema& schema, Labels labels) {
  const std::vector<std::string> names = schema.feature_names();
  CsvEncoder encoder(MLCTL_TRY(data::CsvFile::open(path, names)), schema);
  for (const std::string& name : names) encoder.feature_fields_.push_back(MLCTL_TRY(encoder.file_.find_column(name)));
  if (labels == Labels::Required) encoder.label_field_ = MLCTL_TRY(encoder.file_.find_column(schema.label.name));
  return encoder;
}

Result<> CsvEncoder::encode(const data::Record& record, Rows& rows) {
  const auto fields = MLCTL_TRY(file_.split(record, splitter_));
  if (label_field_) {
    const LabelColumn& column = schema_->label;
    const std::optional<bool> label = column.parse(fields[*label_field_]);
    if (!label) {
      return file_.bad_row(record, fmt::format("the label {} is neither {} nor {}", quote(fields[*label_field_]),
                                               column.negative.empty() ? "0" : quote(column.negative),
                                               column.positive.empty() ? "1" : quote(column.positive)));
    }
    rows.labels.push_back(*label ? 1 : 0);
  }
  const size_t numeric_count = schema_->numeric.size();
  for (size_t column = 0; column < numeric_count; ++column) {
    const std::string_view cell = fields[feature_fields_[column]];
    const std::optional<float> number = parse_csv_number(cell, file_.dialect().separator);
    if (!number) {
      rows.truncate(rows.count, *schema_);
      return file_
          .bad_row(record, fmt::format("{} in the column {} is not a number", quote(cell),
                                       quote(schema_->numeric[column].name)))
          .with_hint("write a number like 1234.5, or nothing; a column of names needs --categorical in training");
    }
    rows.add_number(*schema_, column, *number);
  }
  for (size_t column = 0; column < schema_->categorical.size(); ++column) {
    rows.add_category(column, fields[feature_fields_[numeric_count + column]]);
  }
  ++rows.count;
  return {};
}

}  // namespace mlctl::model
