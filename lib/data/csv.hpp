#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/files.hpp"
#include "lib/base/report.hpp"

namespace mlctl::data {

constexpr size_t kLongestRecord = size_t{16} << 20;
constexpr const char* kHowToQuote = R"(put a field that has a quote in quotes, and double its own: "12"" pizza")";

struct Dialect {
  char separator = ',';
  char line_end = '\n';  // '\r' only in files that have no '\n'.
};

// A stretch of a file that begins at a record.
struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;
  uint64_t first_line = 1;
};

// One row as it stands in the file. A quoted field may span lines.
struct Record {
  std::string_view text;
  uint64_t offset = 0;
  uint64_t line = 0;
};

// Streams the records of a range in bounded memory, passing over those that hold only separators and blanks.
class RecordReader {
 public:
  RecordReader(const InputFile& file, Dialect dialect, Range range)
      : file_(file), dialect_(dialect), rest_(range), buffered_to_(range.begin) {}

  // The record's text is valid until the next call.
  Result<std::optional<Record>> next();

  Range rest() const { return rest_; }
  uint64_t empty_rows() const { return empty_rows_; }

 private:
  Result<> refill();

  const InputFile& file_;
  Dialect dialect_;
  Range rest_;
  uint64_t buffered_to_;
  std::string buffer_;
  std::string_view unread_;
  uint64_t empty_rows_ = 0;
};

// Splits records into fields, without their quotes and the blanks around them.
class FieldSplitter {
 public:
  explicit FieldSplitter(char separator) : separator_(separator) {}

  // The fields are valid until the next call, and while `record` is.
  std::span<const std::string_view> split(std::string_view record);

 private:
  std::string_view take_quoted(std::string_view& rest);

  char separator_;
  std::vector<std::string_view> fields_;
  std::string unquoted_;
};

// A file of separated values whose header has been found.
class CsvFile {
 public:
  // The header is the line near the top that names the most of `expected`, with whichever of comma, semicolon, tab
  // and bar does that. So a title above the header does no harm, and nothing is guessed from the data.
  static Result<CsvFile> open(const Path& path, std::span<const std::string> expected);

  const Path& path() const { return file_.path(); }
  const Dialect& dialect() const { return dialect_; }
  const std::vector<std::string>& columns() const { return columns_; }  // Some may be unnamed.
  Range body() const { return body_; }
  RecordReader read(Range range) const { return {file_, dialect_, range}; }

  // Letter case does not matter.
  Result<size_t> find_column(std::string_view name) const;

  // Fails unless the record is UTF-8 and has a field for each named column, and no value beyond the last column.
  Result<std::span<const std::string_view>> split(const Record& record, FieldSplitter& splitter) const;

  // DATA_CORRUPT, with the file and line in its message and details.
  Report bad_row(const Record& record, std::string_view problem) const;

 private:
  explicit CsvFile(InputFile file) : file_(std::move(file)) {}
  Result<> find_header(std::span<const std::string> expected);
  Report no_such_column(std::string_view name) const;

  InputFile file_;
  Dialect dialect_;
  std::vector<std::string> columns_;
  Range body_;
};

}  // namespace mlctl::data
