#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace mlctl {

// The value of a code is the exit status that goes with it.
enum class Code : uint8_t {
  Ok = 0,
  Unknown = 1,
  Usage = 2,
  InputUnreadable = 3,
  Internal = 4,
  PortInUse = 10,
  PeerUnreachable = 11,
  PeerLost = 12,
  NameUnresolved = 13,
  Timeout = 14,
  NetworkFault = 15,
  ServiceUnavailable = 16,
  OutOfMemory = 20,
  DiskFull = 21,
  ShmExhausted = 22,
  LimitReached = 23,
  IoError = 24,
  NodeFailure = 25,
  FileNotFound = 30,
  PermissionDenied = 31,
  DataCorrupt = 32,
  ConfigInvalid = 33,
  LibraryMissing = 34,
  LibraryMismatch = 35,
  GpuOutOfMemory = 40,
  GpuUnavailable = 41,
  GpuHardwareFault = 42,
  GpuKernelFault = 43,
  UncaughtException = 50,
  AssertionFailed = 51,
  ShapeMismatch = 52,
  NumericDiverged = 53,
  Deadlock = 54,
  Stalled = 55,
  ForkUnsafe = 56,
  Segfault = 60,
  StackOverflow = 61,
  HeapCorruption = 62,
  BusError = 63,
  IllegalInstruction = 64,
  ArithmeticFault = 65,
  Aborted = 66,
  Killed = 70,
  Preempted = 71,
  TimeLimit = 72,
  Cancelled = 73,
  TasksFailed = 80,
  Overloaded = 81,
  RequestInvalid = 82,
  ModelNotFound = 83,
  ModelFailed = 84,
};

enum class Retry : uint8_t { Yes, Elsewhere, No };

// Of two codes for one failure, the earlier rank is the better answer.
enum class Rank : uint8_t { Cause, Symptom, LastResort };

// One row of the table from which `mlctl explain`, docs/codes.md and the HTTP and gRPC statuses are derived.
struct CodeInfo {
  Code code;
  std::string_view name;
  Retry retry;
  Rank rank;
  std::string_view meaning;
  std::string_view advice;  // The hint of a report that has no better one.
  int http_status = 500;
};

std::span<const CodeInfo> all_codes();
const CodeInfo& info(Code code);

// Takes a name in any letter case, or an exit status.
std::optional<Code> parse_code(std::string_view text);

std::string_view name(Retry retry);
constexpr int exit_status(Code code) { return static_cast<int>(code); }

Code code_for_errno(int error);

}  // namespace mlctl
