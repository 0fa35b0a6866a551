#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "diag/core/cxx_exception.hpp"
#include "diag/core/stacks.hpp"

namespace mlctl::diag {

// What the crashed thread shows.
struct Crash {
  int signal = 0;  // The first one, where a handler raised another.
  std::optional<uint64_t> fault_address;
  std::optional<CxxException> exception;
  std::optional<std::string> abort_message;
  std::span<const Frame> frames;     // From the fault outwards, without the handlers above it.
  std::span<const Frame> recursion;  // One turn of the recursion that overflowed the stack, if one did.
  const Frame* culprit = nullptr;    // The first that is the program's own, from the recursion on if there is one.
  std::vector<Report> findings;      // The most specific first.
};

Crash examine_crash(AddressSpace& space, std::span<const Frame> frames);

}  // namespace mlctl::diag
