#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "diag/core/address_space.hpp"

namespace mlctl::diag {

// How a frame was found.
enum class Trust : uint8_t {
  Context,  // In the thread's registers, or in those that the kernel saved for a signal handler.
  Cfi,      // Through its callee's unwind table.
  Guess,    // Through a frame pointer or the top of the stack, because its callee has no such table.
};

struct RawFrame {
  uint64_t address = 0;
  uint64_t stack_pointer = 0;
  Trust trust = Trust::Context;

  // A return address follows its call, and so may belong to the next line or function.
  uint64_t instruction() const { return trust == Trust::Context ? address : address - 1; }
};

// libunwind's remote API, over our own reader of memory.
class Unwinder {
 public:
  explicit Unwinder(AddressSpace& space);
  ~Unwinder();

  // Innermost first. A bad read or a step that makes no sense ends the trace.
  std::vector<RawFrame> unwind(const ThreadState& thread);

  struct State;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace mlctl::diag
