#include "lib/data/cells.hpp"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <string>

namespace mlctl::data {
namespace {

bool is_one_of(std::string_view cell, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(
      words, [&](std::string_view word) { return cell.size() == word.size() && absl::EqualsIgnoreCase(cell, word); });
}

}  // namespace

bool is_missing(std::string_view cell) {
  return cell.size() <= 4 && is_one_of(cell, {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "\\n", "-"});
}

std::optional<float> parse_number(std::string_view cell, char decimal_mark) {
  if (decimal_mark != '.') {
    if (cell.contains('.')) return std::nullopt;
    std::string with_point(cell);
    std::ranges::replace(with_point, decimal_mark, '.');
    return parse_number(with_point);
  }
  const std::string_view digits = cell.substr(cell.starts_with('+') ? 1 : 0);
  double value = 0;  // JSON numbers arrive as doubles, and both must round to the same float.
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  if (error == std::errc() && end == digits.end() && std::abs(value) <= std::numeric_limits<float>::max()) {
    return static_cast<float>(value);
  }
  if (is_missing(cell)) return std::numeric_limits<float>::quiet_NaN();
  return std::nullopt;
}

std::optional<bool> parse_flag(std::string_view cell) {
  const std::optional<float> number = parse_number(cell).or_else([&] { return parse_number(cell, ','); });
  if (number == 1.0F || is_one_of(cell, {"true", "t", "yes", "y"})) return true;
  if (number == 0.0F || number == -1.0F || is_one_of(cell, {"false", "f", "no", "n"})) return false;
  return std::nullopt;
}

std::string_view canonical_category(std::string_view cell) {
  cell = absl::StripAsciiWhitespace(cell);
  if (is_missing(cell)) return "";
  if (cell.ends_with(".0") && cell.find_first_not_of("-0123456789") == cell.size() - 2) {
    return cell.substr(0, cell.size() - 2);
  }
  if (is_one_of(cell, {"true"})) return "true";
  return is_one_of(cell, {"false"}) ? "false" : cell;
}

}  // namespace mlctl::data
