#pragma once

#include <optional>
#include <span>
#include <string>

#include "diag/core/stacks.hpp"

namespace mlctl::diag {

struct CxxException {
  std::string type;
  std::optional<std::string> what;  // Known for the descendants of std::logic_error and std::runtime_error.
  bool is_bad_alloc = false;
};

// The exception that a thread is handling, as libstdc++ keeps it. `frames` are the thread's own.
std::optional<CxxException> find_exception(AddressSpace& space, const ThreadState& thread,
                                           std::span<const Frame> frames);

}  // namespace mlctl::diag
