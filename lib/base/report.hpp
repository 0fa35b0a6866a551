#pragma once

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cerrno>
#include <expected>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lib/base/code.hpp"

namespace mlctl {

using Json = nlohmann::ordered_json;

// One line of JSON. Bytes that are not UTF-8 become U+FFFD.
std::string to_text(const Json& json);

struct Evidence {
  std::string kind;    // "errno", "signal", "exception", ...
  std::string value;   // "EADDRINUSE"
  std::string source;  // Where it was seen: "bind"
};

// The outcome of a command, a request or a task. Callers branch on `code`; the message and hint are for people.
struct Report {
  Code code = Code::Ok;
  std::string message;
  std::string hint;  // When empty, the code's own advice stands in.
  std::vector<Evidence> evidence;
  Json details = Json::object();

  bool ok() const { return code == Code::Ok; }
  std::string_view advice() const { return hint.empty() ? info(code).advice : hint; }
  std::string summary() const;  // "CODE: message"

  Report with_hint(std::string text) &&;
  Report with_code(Code other) &&;
  Report within(std::string_view context) &&;  // Puts "context: " before the message.

  Json to_json() const;
  static std::optional<Report> from_json(const Json& json);
  static std::optional<Report> parse(std::string_view text);

  // Lets a function that returns a Result say `return failure(...)`.
  template <class T>
  operator std::expected<T, Report>() const {
    return std::unexpected(*this);
  }
};

template <class T = void>
using Result = std::expected<T, Report>;

template <class... Args>
Report failure(Code code, fmt::format_string<Args...> format, Args&&... args) {
  return {.code = code, .message = fmt::format(format, std::forward<Args>(args)...)};
}

// A failed system call, as "cannot <action>: <reason>".
Report system_failure(int error, std::string_view call, std::string_view action);

// The value of a Result, or else a return of its report from the calling function, which returns a Result or a Report.
#define MLCTL_TRY(...) MLCTL_TRY_AS(MLCTL_PASTE(result_, __COUNTER__), __VA_ARGS__)
#define MLCTL_TRY_AS(result, ...)                        \
  ({                                                     \
    auto&& result = (__VA_ARGS__);                       \
    if (!result) return ::mlctl::Report(result.error()); \
    *std::move(result);                                  \
  })
#define MLCTL_PASTE(a, b) MLCTL_PASTE_EXPANDED(a, b)
#define MLCTL_PASTE_EXPANDED(a, b) a##b

}  // namespace mlctl
