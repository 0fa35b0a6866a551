#pragma once

#include <catch2/catch_test_macros.hpp>

#include <fstream>

#include "lib/base/files.hpp"
#include "lib/base/system.hpp"

namespace mlctl::test {

// The value, or else a failure of the test that shows the report.
template <class T>
T must(Result<T> result) {
  if (!result) FAIL(result.error().summary());
  return *std::move(result);
}

template <class T>
std::string_view code_of(const Result<T>& result) {
  return info(result ? Code::Ok : result.error().code).name;
}

class Scratch {
 public:
  Scratch() { std::filesystem::create_directory(path); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { std::filesystem::remove_all(path); }

  Path write(const std::string& name, std::string_view text) const {
    std::ofstream(path / name, std::ios::binary) << text;
    return path / name;
  }

  const Path path = std::filesystem::temp_directory_path() / fmt::format("mlctl-test-{:x}", random_u64());
};

}  // namespace mlctl::test
