#pragma once

#include <span>
#include <vector>

#include "diag/core/address_space.hpp"
#include "diag/core/unwinder.hpp"

namespace mlctl::diag {

// The `length` frames that end with this one stand for `times` turns of a recursion.
struct Repeat {
  size_t length = 0;
  size_t times = 0;
};

struct Frame {
  RawFrame raw;
  Repeat repeat;
  const Module* module = nullptr;
  SourceLocation source;
  bool inlined = false;  // Into the next frame.

  bool is_runtime() const;  // Part of libc or the C++ runtime, wherever it was linked or inlined.
  Json to_json() const;
};

// Threads whose stacks are the same.
struct Stack {
  std::vector<pid_t> tids;
  std::vector<Frame> frames;
};

// Every thread's stack, with names. The first thread comes first, and stands alone if it got a signal.
std::vector<Stack> read_stacks(AddressSpace& space);

// Keeps one turn of each recursion.
std::vector<Frame> fold_recursion(std::span<const RawFrame> frames);

}  // namespace mlctl::diag
