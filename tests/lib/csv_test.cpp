#include "lib/data/csv.hpp"

#include <absl/strings/str_replace.h>

#include <cmath>
#include <random>

#include "lib/data/cells.hpp"
#include "tests/support.hpp"

namespace mlctl::test {
namespace {

using Table = std::vector<std::vector<std::string>>;

// The first two fields of each row.
Result<Table> read(std::string_view text) {
  const Scratch scratch;
  const auto file = MLCTL_TRY(data::CsvFile::open(scratch.write("data.csv", text), std::vector<std::string>{"label"}));
  data::RecordReader reader = file.read(file.body());
  data::FieldSplitter splitter(file.dialect().separator);
  Table rows;
  while (const auto record = MLCTL_TRY(reader.next())) {
    const auto fields = MLCTL_TRY(file.split(*record, splitter)).first(2);
    rows.emplace_back(fields.begin(), fields.end());
  }
  return rows;
}

}  // namespace

TEST_CASE("a file as people save it reads like a clean one") {
  for (const char* text : {
           "name,label\nann,1\nbob,0\n",
           "name,label\r\nann,1\r\nbob,0",
           "name,label\rann,1\rbob,0\r",
           "\xef\xbb\xbfname;LABEL\nann;1\nbob;0\n",
           "name\tlabel\nann\t1\nbob\t0\n",
           "name|label\nann|1\nbob|0\n",
           "Sales, by name,\nsep=,\n\nname,label\n\nann,1\n,\n  \nbob,0\n\n",
           " name , label \n ann , 1 \n \"bob\" ,\"0\"\n",
           "name,label,\nann,1,\nbob,0\n",
       }) {
    INFO(text);
    CHECK(must(read(text)) == Table{{"ann", "1"}, {"bob", "0"}});
  }
}

TEST_CASE("any fields survive being written and read, across the reader's buffers") {
  std::mt19937 random(1);
  Table rows(30'000);
  std::string text = "name,label\n";
  for (auto& row : rows) {
    for (const char* after : {",", "\n"}) {
      std::string& field = row.emplace_back("x");
      for (auto length = random() % 20; length > 0; --length) field += "ab \",\n;"[random() % 7];
      field += "y";
      const bool plain = field.find_first_of(",\n") == std::string::npos && random() % 2 == 0;
      text += (plain ? field : '"' + absl::StrReplaceAll(field, {{"\"", "\"\""}}) + '"') + after;
    }
  }
  CHECK((must(read(text)) == rows));
}

TEST_CASE("a bad file is refused with its cause and line") {
  const auto message = [](std::string_view text) { return read(text).error_or(Report()).message; };
  CHECK(message("name,label\n\"a\nb\",1\n\nc\n").ends_with("data.csv:5: the row has 1 field, and the header 2"));
  CHECK(message("name,label\na,1,2\n").ends_with("data.csv:2: the row has 3 fields, and the header 2"));
  CHECK(message("name,label\na,1\n\"b,0\n").ends_with("data.csv:3: a quote is never closed"));
  CHECK(message("name\tlabel\n\"Best deal\t1\nb\t0\nthe \"new\" one\t1\n")
            .ends_with("data.csv:2: a quote is never closed"));
  CHECK(message("a,b,label\n\"12 inch,x,1\nb,x,0\nc,x,0\npizza 12\",x,1\n")
            .contains("data.csv:2: a quote seems to be stray"));
  CHECK(message("name,label\ncaf\xe9,1\n").ends_with("data.csv:2: the row is not UTF-8"));
  CHECK(message("name,label\n" + std::string(data::kLongestRecord + 1, 'a')).ends_with("limit of 16 MiB"));
  CHECK(message("a,A,label\n").ends_with("has two columns named 'A'"));
  CHECK(message("a;b\n1;2\n").ends_with("has no column 'label'; its header has 'a', 'b'"));
  CHECK(message("\x1f\x8b\x08").ends_with("is compressed with gzip"));
  CHECK(message("\n").ends_with("is empty, or has no header"));
}

TEST_CASE("cells") {
  CHECK(data::parse_number("+1.5e2") == 150.0F);
  CHECK(data::parse_number("1,5", ',') == 1.5F);
  for (const char* cell : {"", "NA", "nan", "NULL"}) CHECK(std::isnan(data::parse_number(cell).value_or(0)));
  for (const char* cell : {"1,5", "12kg", "inf", "1e99", "0x10"}) CHECK_FALSE(data::parse_number(cell));
  CHECK(data::parse_flag("Yes") == true);
  CHECK(data::parse_flag("-1") == false);
  CHECK_FALSE(data::parse_flag("2").has_value());
  CHECK(data::canonical_category("42.0") == "42");
  CHECK(data::canonical_category("v1.0") == "v1.0");
  CHECK(data::canonical_category("TRUE") == "true");
  CHECK(data::canonical_category("N/A").empty());
}

}  // namespace mlctl::test
