#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace mlctl {

// Escapes control characters and bytes that are not UTF-8, so that users' text cannot steer a terminal.
std::string printable(std::string_view text);

// Users' text for a message: in quotes, and cut short if it is long.
std::string quote(std::string_view text);

// "1 row", "32,561 rows"
std::string count_of(uint64_t count, std::string_view noun);

// A C++ symbol or type name as written in source. Anything else comes back unchanged.
std::string demangle(const char* mangled);

// A function's qualified name alone: template arguments and parameters can run to thousands of characters.
std::string short_name(std::string_view function);

template <class T>
std::string_view as_chars(std::span<T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

}  // namespace mlctl
