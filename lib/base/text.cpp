#include "lib/base/text.hpp"

#include <absl/strings/str_replace.h>
#include <cxxabi.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

namespace mlctl {

std::string printable(std::string_view text) {
  // fmt's debug format does the work, but it also escapes quotes and backslashes, which are harmless.
  std::string result;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\"\\"), text.size());
    const std::string escaped = fmt::format("{:?}", text.substr(0, end));
    result.append(escaped, 1, escaped.size() - 2).append(text.substr(end, 1));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return result;
}

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 60;
  return fmt::format("'{}{}'", text.substr(0, kLongest), text.size() > kLongest ? "..." : "");
}

std::string count_of(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", fmt::group_digits(count), noun, count == 1 ? "" : "s");
}

std::string demangle(const char* mangled) {
  const std::unique_ptr<char, decltype(&std::free)> plain(abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr),
                                                          &std::free);
  return plain ? plain.get() : mangled;
}

std::string short_name(std::string_view function) {
  const std::string name =
      absl::StrReplaceAll(function.substr(0, function.find(" [clone ")),
                          {{"(anonymous namespace)::", ""}, {"[abi:cxx11]", ""}, {") const", ")"}});
  std::string out;
  int depth = 0;
  for (std::string_view rest = name; !rest.empty();) {
    size_t taken = 1;
    if (depth == 0 && out.ends_with("operator")) {  // Its own brackets are part of the name.
      taken = rest.starts_with("()") ? 2 : std::clamp<size_t>(rest.find_first_not_of("<>=-"), 1, rest.size());
      out += rest.substr(0, taken);
    } else if (rest[0] == '<' || rest[0] == '(') {
      ++depth;
    } else if (rest[0] == '>' || rest[0] == ')') {
      depth = std::max(depth - 1, 0);
    } else if (depth == 0) {
      out += rest[0];
    }
    rest.remove_prefix(taken);
  }
  // A template's name has its return type in front.
  out.resize(out.find_last_not_of(" &") + 1);
  return out.substr(out.substr(0, out.find("operator")).rfind(' ') + 1);
}

}  // namespace mlctl
