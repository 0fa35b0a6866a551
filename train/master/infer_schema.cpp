#include "train/master/infer_schema.hpp"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "lib/base/text.hpp"
#include "lib/data/cells.hpp"
#include "lib/model/csv_encoder.hpp"

namespace mlctl::train {
namespace {

// Below this share of numbers a column holds names. Above it, the odd word is a bad row rather than a category.
constexpr double kShareOfNumbers = 0.95;
constexpr size_t kMostValuesWithOwnBucket = 256;
constexpr size_t kQuantileBuckets = 32;

struct ColumnSample {
  std::string name;
  std::vector<float> numbers;
  size_t words = 0;
  std::string word_example;
  bool written_like_an_id = false;
  bool all_whole = true;
  size_t formatted_numbers = 0;  // Such as 1,234.50, $5 or 12%.
  std::string formatted_example;
  std::string may_be_thousands;  // Like 1.707, among semicolons.
  bool has_decimal_point = false;

  void add(std::string_view cell, char separator) {
    const std::optional<float> number = model::parse_csv_number(cell, separator);
    if (!number) return add_word(cell);
    if (std::isnan(*number)) return;
    numbers.push_back(*number);
    if (const size_t point = cell.find('.'); separator == ';' && point != std::string_view::npos) {
      const std::string_view whole = absl::StripPrefix(cell.substr(0, point), "-");
      const bool groups = cell.size() - point == 4 && !whole.empty() && whole.size() <= 3 && whole[0] != '0';
      if (groups) may_be_thousands = cell;
      has_decimal_point |= !groups;
    }
    all_whole = all_whole && *number == std::trunc(*number);
    constexpr size_t kLongestQuantity = 15;
    const bool digits_only = std::ranges::all_of(cell, absl::ascii_isdigit);
    written_like_an_id |= digits_only && ((cell.size() > 2 && cell[0] == '0') || cell.size() > kLongestQuantity);
  }

  void add_word(std::string_view cell) {
    if (words++ == 0) word_example = cell;
    constexpr std::string_view kMarks = ",' $%()€£\u00a0\u202f\u2212";
    const auto is_mark = [&](char c) { return kMarks.contains(c); };
    if (std::ranges::any_of(cell, absl::ascii_isdigit) && std::ranges::any_of(cell, is_mark) &&
        !(cell.contains('-') && absl::ascii_isdigit(cell.front())) && std::ranges::all_of(cell, [&](char c) {
          return absl::ascii_isdigit(c) || c == '.' || c == '-' || is_mark(c);
        })) {
      if (formatted_numbers++ == 0) formatted_example = cell;
    }
  }

  // A value that could be read in more than one way, if the column is made of such.
  std::string ambiguous_example(bool named_numeric) const {
    if (formatted_numbers > 0 && mostly(formatted_numbers + numbers.size())) return formatted_example;
    return !named_numeric && !has_decimal_point && mostly(numbers.size()) ? may_be_thousands : "";
  }

  bool mostly(size_t count) const {
    return count > 0 && static_cast<double>(count) >= kShareOfNumbers * static_cast<double>(numbers.size() + words);
  }
};

bool is_named_like_an_id(std::string_view name) {
  const std::string lower = absl::AsciiStrToLower(name);
  const std::string_view last_word = std::string_view(lower).substr(lower.find_last_of("_- .") + 1);
  const bool camel_case =
      name.size() > 2 && (name.ends_with("Id") || name.ends_with("ID")) && absl::ascii_islower(name[name.size() - 3]);
  return camel_case || lower.starts_with("id_") ||
         std::ranges::contains(
             std::to_array<std::string_view>({"id", "uid", "userid", "itemid", "code", "zip", "zipcode"}), last_word);
}

model::NumericColumn describe_numbers(ColumnSample sample) {
  model::NumericColumn column{.name = sample.name};
  std::vector<float>& values = sample.numbers;
  if (values.empty()) return column;
  std::ranges::sort(values);
  column.center = values[values.size() / 2];

  // The median distance of the values that differ from the centre: unmoved by outliers, and by a mass of zeros.
  std::vector<float> distances;
  for (const float value : values) {
    const float distance = std::abs(value - column.center);
    if (std::isnormal(distance)) distances.push_back(distance);
  }
  std::ranges::sort(distances);
  if (!distances.empty()) column.spread = distances[distances.size() / 2];

  std::ranges::unique_copy(values, std::back_inserter(column.boundaries));
  if (column.boundaries.size() > kMostValuesWithOwnBucket) {
    column.boundaries.clear();
    for (size_t i = 0; i < kQuantileBuckets; ++i)
      column.boundaries.push_back(values[values.size() * i / kQuantileBuckets]);
    column.boundaries.erase(std::ranges::unique(column.boundaries).begin(), column.boundaries.end());
  }
  column.boundaries.erase(column.boundaries.begin());  // The lowest bucket is open below.
  return column;
}

// Of two words, the later in the alphabet is the positive one: >50K over <=50K, spam over ham.
Result<model::LabelColumn> describe_label(const std::string& name, const std::map<std::string, size_t>& counts) {
  std::vector<std::pair<std::string, size_t>> common(counts.begin(), counts.end());
  std::ranges::stable_sort(common, std::greater(), &decltype(common)::value_type::second);
  size_t total = 0;
  size_t flags = 0;
  for (const auto& [value, count] : common) {
    total += count;
    if (data::parse_flag(value)) flags += count;
  }
  const auto is_most = [&](size_t count) {
    return static_cast<double>(count) >= kShareOfNumbers * static_cast<double>(total);
  };
  const bool two_words =
      common.size() == 2 || (common.size() > 2 && !is_most(flags) && is_most(common[0].second + common[1].second));
  const bool zero_and_other = common.size() == 2 && is_most(flags) && common[1].second == 1;  // One typo, not a class.
  if (two_words && flags < total && !zero_and_other) {
    const auto [negative, positive] = std::minmax(common[0].first, common[1].first);
    return model::LabelColumn{name, negative, positive};
  }
  const bool three_classes = counts.contains("-1") && counts.contains("0") && counts.contains("1");
  if (flags > 0 && is_most(flags) && !three_classes) return model::LabelColumn{name};
  return failure(Code::ConfigInvalid, "the label {} must have two values, such as 0 and 1, and it has {}{}",
                 quote(name), common.size(), common.empty() ? "" : ", such as " + quote(common[0].first))
      .with_hint("mlctl trains binary classifiers; name another column with --label COLUMN");
}

float log_odds(const model::LabelColumn& label, const std::map<std::string, size_t>& counts) {
  std::array<float, 2> seen{1, 1};  // So that a class which the sample lacks is rare, not impossible.
  for (const auto& [value, count] : counts) seen[label.parse(value) == true ? 1 : 0] += static_cast<float>(count);
  return std::log(seen[1] / seen[0]);
}

bool lists(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::any_of(names, [&](const std::string& listed) { return absl::EqualsIgnoreCase(listed, name); });
}

struct Samples {
  std::vector<ColumnSample> features;
  std::map<std::string, size_t> labels;
  std::vector<std::string> known_columns;  // The first file's, and those to ignore.
};

Result<Samples> name_features(const Path& path, const ColumnOptions& options) {
  const data::CsvFile file = MLCTL_TRY(open_labelled(path, options.label));
  for (const auto* names : {&options.categorical, &options.numeric}) {
    for (const std::string& name : *names) MLCTL_TRY(file.find_column(name));
  }
  Samples samples{.known_columns = file.columns()};
  for (const std::string& name : options.ignored) {
    if (!file.find_column(name)) log("{} has no column {} to ignore", path.string(), quote(name));
    samples.known_columns.push_back(name);
  }
  for (const std::string& name : file.columns()) {
    if (name.empty() || absl::EqualsIgnoreCase(name, options.label) || lists(options.ignored, name)) continue;
    samples.features.push_back({name});
  }
  if (samples.features.empty()) {
    return failure(Code::ConfigInvalid, "{} has no column to learn from besides the label", path.string());
  }
  return samples;
}

Result<> add_samples(const Path& path, const std::string& label, std::span<const SampledRow* const> rows,
                     Samples& samples) {
  const data::CsvFile file = MLCTL_TRY(open_labelled(path, label));
  const size_t label_field = MLCTL_TRY(file.find_column(label));
  for (const std::string& name : file.columns()) {
    if (name.empty() || lists(samples.known_columns, name)) continue;
    return failure(Code::ConfigInvalid, "{} has the column {}, and the first file does not", path.string(), quote(name))
        .with_hint("leave it out with --ignore COLUMN");
  }
  std::vector<size_t> feature_fields;
  feature_fields.reserve(samples.features.size());
  for (const ColumnSample& feature : samples.features)
    feature_fields.push_back(MLCTL_TRY(file.find_column(feature.name)));

  data::FieldSplitter splitter(file.dialect().separator);
  for (const SampledRow* row : rows) {
    const auto fields = file.split({row->text}, splitter);
    if (!fields) continue;
    const std::string_view cell = data::canonical_category((*fields)[label_field]);
    if (!cell.empty()) ++samples.labels[absl::AsciiStrToLower(cell)];
    for (size_t i = 0; i < feature_fields.size(); ++i) {
      samples.features[i].add((*fields)[feature_fields[i]], file.dialect().separator);
    }
  }
  return {};
}

// Where no row of the sample is usable, the first row tells what is wrong with them all.
Result<> check_first_row(const Dataset& dataset, const std::string& label) {
  const TaskRows& task = dataset.tasks.front();
  const data::CsvFile file = MLCTL_TRY(open_labelled(dataset.files[task.file].path, label));
  data::RecordReader reader = file.read(task.range);
  data::FieldSplitter splitter(file.dialect().separator);
  if (const auto record = MLCTL_TRY(reader.next())) MLCTL_TRY(file.split(*record, splitter));
  return {};
}

}  // namespace

Result<Columns> infer_schema(const Dataset& dataset, const ColumnOptions& options) {
  Samples samples = MLCTL_TRY(name_features(dataset.files[0].path, options));
  std::vector<std::vector<const SampledRow*>> rows_by_file(dataset.files.size());
  for (const SampledRow& row : dataset.sample) rows_by_file[row.file].push_back(&row);
  for (size_t file = 0; file < dataset.files.size(); ++file) {
    MLCTL_TRY(add_samples(dataset.files[file].path, options.label, rows_by_file[file], samples));
  }
  if (samples.labels.empty()) MLCTL_TRY(check_first_row(dataset, options.label));

  model::Schema schema{.label = MLCTL_TRY(describe_label(options.label, samples.labels))};
  for (ColumnSample& column : samples.features) {
    const bool named_categorical = lists(options.categorical, column.name);
    const bool named_numeric = lists(options.numeric, column.name);
    if (named_categorical && named_numeric) {
      return failure(Code::Usage, "the column {} is in both --categorical and --numeric", quote(column.name));
    }
    if (const std::string example = column.ambiguous_example(named_numeric); !named_categorical && !example.empty()) {
      return failure(Code::DataCorrupt, "the column {} has values like {}, which could be read in several ways",
                     quote(column.name), quote(example))
          .with_hint(
              "write numbers like 1234.5, or pass --numeric COLUMN for decimals or --categorical COLUMN for names");
    }
    const bool is_id = column.all_whole && (column.written_like_an_id || is_named_like_an_id(column.name));
    if (named_numeric || (!named_categorical && !is_id && column.mostly(column.numbers.size()))) {
      schema.numeric.push_back(describe_numbers(std::move(column)));
      continue;
    }
    if (!named_categorical && !is_id && column.numbers.size() > column.words) {
      log("{} is mostly numbers, but counts as categorical because of values like {}", column.name,
          quote(column.word_example));
    }
    schema.categorical.push_back(column.name);
  }
  if (samples.labels.size() == 1) log("every sampled row has the same label, so there may be nothing to learn");
  return Columns{schema, log_odds(schema.label, samples.labels)};
}

}  // namespace mlctl::train
