#include "lib/data/csv.hpp"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>
#include <simdjson.h>

#include <algorithm>
#include <ranges>

#include "lib/base/text.hpp"

namespace mlctl::data {
namespace {

using namespace std::string_view_literals;

constexpr int kLinesSearchedForHeader = 100;
constexpr size_t kMostColumns = 10'000;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

std::optional<std::string_view> other_format(std::string_view start) {
  for (const auto& [magic, format] :
       {std::pair("\x1f\x8b"sv, "compressed with gzip"), std::pair("\x28\xb5\x2f\xfd"sv, "compressed with zstd"),
        std::pair("PK\x03\x04"sv, "a zip or Excel file"), std::pair("PAR1\x15"sv, "a Parquet file"),
        std::pair("\xff\xfe"sv, "UTF-16 text"), std::pair("\xfe\xff"sv, "UTF-16 text")}) {
    if (start.starts_with(magic)) return format;
  }
  return std::nullopt;
}

// Two stray quotes in one column make the rows between them one field, and the count of fields does not show it.
bool has_swallowed_rows(std::string_view record, Dialect dialect, size_t columns) {
  constexpr size_t kTooManyForChance = 8;
  if (!record.contains(dialect.line_end)) return false;
  size_t separators = 0;
  for (const std::string_view line : absl::StrSplit(record, dialect.line_end, absl::SkipWhitespace())) {
    if (std::cmp_not_equal(std::ranges::count(line, dialect.separator) + 1, columns)) return false;
    separators += columns - 1;
  }
  return separators >= std::max(kTooManyForChance, 2 * (columns - 1));
}

}  // namespace

Result<CsvFile> CsvFile::open(const Path& path, std::span<const std::string> expected) {
  CsvFile csv(MLCTL_TRY(InputFile::open(path)));
  MLCTL_TRY(csv.find_header(expected));
  if (csv.columns_.size() > kMostColumns) {
    return failure(Code::DataCorrupt, "{} has more than the limit of {}", path.string(),
                   count_of(kMostColumns, "column"));
  }
  absl::flat_hash_set<std::string> seen;
  for (const std::string& name : csv.columns_) {
    if (!simdjson::validate_utf8(name)) {
      return failure(Code::DataCorrupt, "the header of {} is not UTF-8", path.string()).with_hint("save it as UTF-8");
    }
    if (!name.empty() && !seen.insert(absl::AsciiStrToLower(name)).second) {
      return failure(Code::DataCorrupt, "{} has two columns named {}", path.string(), quote(name))
          .with_hint("rename or remove one of them");
    }
  }
  return csv;
}

Result<> CsvFile::find_header(std::span<const std::string> expected) {
  std::string start(size_t{1} << 20, '\0');
  start.resize(MLCTL_TRY(file_.read_at(0, start)));
  if (const auto format = other_format(start)) {
    return failure(Code::DataCorrupt, "{} is {}", path().string(), *format).with_hint("save it as plain CSV in UTF-8");
  }
  const char line_end = start.contains('\r') && !start.contains('\n') ? '\r' : '\n';
  const Range whole{.begin = start.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0, .end = file_.size()};
  absl::flat_hash_set<std::string> wanted;
  for (const std::string& name : expected) wanted.insert(absl::AsciiStrToLower(name));

  std::pair<size_t, size_t> best;  // Names that match, then fields.
  for (const char separator : {',', ';', '\t', '|'}) {
    RecordReader reader(file_, {separator, line_end}, whole);
    FieldSplitter splitter(separator);
    for (int line = 0; line < kLinesSearchedForHeader; ++line) {
      // Under the wrong separator, quotes may not pair up. Under the right one, reading the body says so.
      const std::optional<Record> record = reader.next().value_or(std::nullopt);
      if (!record) break;
      const auto fields = splitter.split(record->text);
      absl::flat_hash_set<std::string> matches;
      for (const std::string_view field : fields) {
        if (std::string name = absl::AsciiStrToLower(field); wanted.contains(name)) matches.insert(std::move(name));
      }
      const std::pair score(matches.size(), fields.size());
      if (score <= best || (matches.empty() && line > 0)) continue;
      best = score;
      dialect_ = {separator, line_end};
      columns_.assign(fields.begin(), fields.end());
      body_ = reader.rest();
      if (matches.size() == wanted.size() && fields.size() > 1) break;
    }
  }
  if (columns_.empty()) return failure(Code::DataCorrupt, "{} is empty, or has no header", path().string());
  if (best.first == 0) return no_such_column(expected.front());
  return {};
}

Result<size_t> CsvFile::find_column(std::string_view name) const {
  const auto found = std::ranges::find_if(columns_, [&](const auto& own) { return absl::EqualsIgnoreCase(own, name); });
  if (found == columns_.end()) return no_such_column(name);
  return found - columns_.begin();
}

Report CsvFile::no_such_column(std::string_view name) const {
  constexpr size_t kShown = 20;
  return failure(Code::ConfigInvalid, "{} has no column {}; its header has {}{}", path().string(), quote(name),
                 fmt::join(columns_ | std::views::take(kShown) | std::views::transform(quote), ", "),
                 columns_.size() > kShown ? ", ..." : "")
      .with_hint("the file needs a header line that names that column");
}

Result<std::span<const std::string_view>> CsvFile::split(const Record& record, FieldSplitter& splitter) const {
  if (!simdjson::validate_utf8(record.text)) {
    return bad_row(record, "the row is not UTF-8").with_hint("save the file as UTF-8");
  }
  if (has_swallowed_rows(record.text, dialect_, columns_.size())) {
    return bad_row(record, "a quote seems to be stray: each line of the field that it opens looks like a row")
        .with_hint(kHowToQuote);
  }
  const auto fields = splitter.split(record.text);
  const size_t common = std::min(fields.size(), columns_.size());
  if (!std::ranges::all_of(fields.subspan(common), &std::string_view::empty) ||
      !std::ranges::all_of(std::span(columns_).subspan(common), &std::string::empty)) {
    return bad_row(record,
                   fmt::format("the row has {}, and the header {}", count_of(fields.size(), "field"), columns_.size()));
  }
  return fields;
}

Report CsvFile::bad_row(const Record& record, std::string_view problem) const {
  Report report = failure(Code::DataCorrupt, "{}:{}: {}", path().string(), record.line, problem);
  report.hint = "mend or remove that row";
  report.details = {{"file", path().string()}, {"line", record.line}};
  return report;
}

}  // namespace mlctl::data
