#include "lib/base/code.hpp"

#include <absl/strings/match.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <string>

namespace mlctl {
namespace {

using enum Retry;
using enum Rank;

constexpr auto kCodes = std::to_array<CodeInfo>({
    {Code::Ok, "OK", No, Cause, "Nothing went wrong.", "", 200},
    {Code::Unknown, "UNKNOWN", No, LastResort, "Something failed and left no evidence of why.",
     "read the program's output, and turn on core files with `ulimit -c unlimited`"},
    {Code::Usage, "USAGE", No, Cause, "mlctl was given wrong arguments.", "add --help to see what the command takes"},
    {Code::InputUnreadable, "INPUT_UNREADABLE", No, Cause,
     "A diag command could not read what it was to examine, or it was empty.",
     "check the path, and that the file is whole and of the kind that the command reads"},
    {Code::Internal, "INTERNAL", No, Cause, "A bug in mlctl.", "please report it, with this output"},
    {Code::PortInUse, "PORT_IN_USE", Yes, Cause, "Another socket holds the port.",
     "stop its holder, or choose a port with `mlctl diag port --free 1`"},
    {Code::PeerUnreachable, "PEER_UNREACHABLE", Yes, Symptom, "A process that this one needs never answered.",
     "check that it was started, and read its log first", 503},
    {Code::PeerLost, "PEER_LOST", Yes, Symptom, "A process that this one was working with went away.",
     "read that process's log: the cause is there", 503},
    {Code::NameUnresolved, "NAME_UNRESOLVED", Yes, Cause, "A host name could not be turned into an address.",
     "check its spelling and this host's DNS"},
    {Code::Timeout, "TIMEOUT", Yes, Symptom, "An operation did not finish by its deadline.",
     "find out what it waited for, or allow more time", 504},
    {Code::NetworkFault, "NETWORK_FAULT", Elsewhere, Cause, "The network fabric (RDMA) reported a fault.",
     "run on other nodes, and have this one's links checked"},
    {Code::ServiceUnavailable, "SERVICE_UNAVAILABLE", Yes, Cause, "An outside service answered 429 or 5xx.",
     "try again later, with back-off", 503},
    {Code::OutOfMemory, "OUT_OF_MEMORY", No, Cause, "The process ran out of memory, or was killed for using too much.",
     "raise the memory limit, or use smaller batches or a smaller model"},
    {Code::DiskFull, "DISK_FULL", Elsewhere, Cause, "A file system or a quota is full.",
     "free some space, or write elsewhere"},
    {Code::ShmExhausted, "SHM_EXHAUSTED", No, Cause, "Shared memory ran out.",
     "enlarge /dev/shm, or use fewer workers"},
    {Code::LimitReached, "LIMIT_REACHED", No, Cause, "The limit on file descriptors or threads was reached.",
     "raise `ulimit -n` or `ulimit -u`, or look for a leak"},
    {Code::IoError, "IO_ERROR", Elsewhere, Cause, "Reading or writing failed in the device or the file system.",
     "check the mount and the kernel's log"},
    {Code::NodeFailure, "NODE_FAILURE", Elsewhere, Cause, "The machine failed or was taken away.",
     "run on another node"},
    {Code::FileNotFound, "FILE_NOT_FOUND", No, Cause, "A file or folder that the job needs is not there.",
     "check the path and the working folder"},
    {Code::PermissionDenied, "PERMISSION_DENIED", No, Cause, "The process may not do what it tried.",
     "check the owner and the permissions", 403},
    {Code::DataCorrupt, "DATA_CORRUPT", No, Cause, "A data or model file does not hold what it should.",
     "mend or replace the file"},
    {Code::ConfigInvalid, "CONFIG_INVALID", No, Cause, "A setting is missing, wrong, or at odds with another.",
     "correct the setting that the message names"},
    {Code::LibraryMissing, "LIBRARY_MISSING", No, Cause, "A library, a Python module or a command is not installed.",
     "install it, or correct the search path"},
    {Code::LibraryMismatch, "LIBRARY_MISMATCH", No, Cause, "A library is of a version or build that does not fit.",
     "install versions that belong together"},
    {Code::GpuOutOfMemory, "GPU_OUT_OF_MEMORY", No, Cause, "A GPU ran out of memory.",
     "use smaller batches, or stop what else holds the GPU's memory"},
    {Code::GpuUnavailable, "GPU_UNAVAILABLE", Elsewhere, Cause, "No usable GPU or driver was found.",
     "check the driver and CUDA_VISIBLE_DEVICES"},
    {Code::GpuHardwareFault, "GPU_HARDWARE_FAULT", Elsewhere, Cause, "A GPU reported a hardware error.",
     "run on another node, and have this one checked"},
    {Code::GpuKernelFault, "GPU_KERNEL_FAULT", No, Cause, "Code running on a GPU faulted or failed an assertion.",
     "run with CUDA_LAUNCH_BLOCKING=1 to find the kernel"},
    {Code::UncaughtException, "UNCAUGHT_EXCEPTION", No, Symptom, "An exception was thrown and nothing caught it.",
     "fix what the exception complains of, or catch it"},
    {Code::AssertionFailed, "ASSERTION_FAILED", No, Symptom, "The program found one of its own assumptions false.",
     "find what broke the condition in the assertion"},
    {Code::ShapeMismatch, "SHAPE_MISMATCH", No, Cause, "Tensors' shapes do not fit together.",
     "compare the input's shape with what the model expects"},
    {Code::NumericDiverged, "NUMERIC_DIVERGED", No, Cause, "The loss or the weights became NaN or infinite.",
     "lower the learning rate, and check the data for extreme values"},
    {Code::Deadlock, "DEADLOCK", No, Cause, "Threads or processes provably wait for each other.",
     "take locks in one order, and make every rank call the same collectives"},
    {Code::Stalled, "STALLED", Yes, Symptom, "There is no progress, and no proof of a deadlock.",
     "look at what each thread waits for"},
    {Code::ForkUnsafe, "FORK_UNSAFE", No, Cause, "fork or gevent was mixed with threads, multiprocessing or CUDA.",
     "start workers as fresh processes instead of forking"},
    {Code::Segfault, "SEGFAULT", No, Symptom, "The program touched memory that it may not.",
     "check the pointers in the culprit; -fsanitize=address finds where they went wrong"},
    {Code::StackOverflow, "STACK_OVERFLOW", No, Cause, "A thread used up its stack.",
     "look for runaway recursion or a huge local array, or raise `ulimit -s`"},
    {Code::HeapCorruption, "HEAP_CORRUPTION", No, Cause, "The allocator found its records damaged.",
     "the damage was done earlier: rebuild with -fsanitize=address to find where"},
    {Code::BusError, "BUS_ERROR", No, Symptom, "Mapped memory had nothing behind it.",
     "check whether the mapped file was cut short, or its file system is full"},
    {Code::IllegalInstruction, "ILLEGAL_INSTRUCTION", Elsewhere, Cause,
     "The CPU met an instruction that it does not have, or a trap.",
     "build for this CPU, without -march=native, or run on a newer one"},
    {Code::ArithmeticFault, "ARITHMETIC_FAULT", No, Symptom,
     "An integer was divided by zero, or a division overflowed.", "check the divisor in the culprit"},
    {Code::Aborted, "ABORTED", No, LastResort, "The program aborted without saying why.",
     "read the last lines that it printed"},
    {Code::Killed, "KILLED", Yes, LastResort, "A signal from outside ended the process.",
     "ask the scheduler and the kernel's log who sent it"},
    {Code::Preempted, "PREEMPTED", Yes, Cause, "The job was asked to stop, as a scheduler does with SIGTERM.",
     "run it again", 503},
    {Code::TimeLimit, "TIME_LIMIT", No, Cause, "The job ran past the time that the scheduler gave it.",
     "ask for more time"},
    {Code::Cancelled, "CANCELLED", No, Symptom, "Someone stopped the job.", "run it again when you want it", 503},
    {Code::TasksFailed, "TASKS_FAILED", No, Cause, "Some training tasks failed more often than --max-failures allows.",
     "mend what their history shows, then run the job again"},
    {Code::Overloaded, "OVERLOADED", Yes, Cause, "The server has no room for the request now.",
     "try again shortly, or give the model more --workers", 429},
    {Code::RequestInvalid, "REQUEST_INVALID", No, Cause,
     "The request is malformed, too large, or does not fit the model.", "compare it with GET /v2/models/NAME", 400},
    {Code::ModelNotFound, "MODEL_NOT_FOUND", No, Cause, "The server has no model of that name.",
     "check the name in the request", 404},
    {Code::ModelFailed, "MODEL_FAILED", No, Cause, "The model raised an error or crashed.",
     "look at the items in details.failed_items, and at the server's log"},
});

}  // namespace

std::span<const CodeInfo> all_codes() { return kCodes; }

const CodeInfo& info(Code code) { return *std::ranges::find(kCodes, code, &CodeInfo::code); }

std::optional<Code> parse_code(std::string_view text) {
  for (const CodeInfo& row : kCodes) {
    if (absl::EqualsIgnoreCase(text, row.name) || text == std::to_string(exit_status(row.code))) return row.code;
  }
  return std::nullopt;
}

std::string_view name(Retry retry) {
  if (retry == Yes) return "yes";
  return retry == Elsewhere ? "elsewhere" : "no";
}

Code code_for_errno(int error) {
  switch (error) {
    case EADDRINUSE: return Code::PortInUse;
    case ECONNREFUSED:
    case EHOSTUNREACH:
    case ENETUNREACH: return Code::PeerUnreachable;
    case ECONNRESET:
    case EPIPE: return Code::PeerLost;
    case ETIMEDOUT: return Code::Timeout;
    case ENOMEM: return Code::OutOfMemory;
    case ENOSPC:
    case EDQUOT:
    case EFBIG: return Code::DiskFull;
    case EAGAIN:
    case EMFILE:
    case ENFILE: return Code::LimitReached;
    case ENOENT:
    case ENOTDIR: return Code::FileNotFound;
    case EACCES:
    case EPERM:
    case EROFS: return Code::PermissionDenied;
    case EADDRNOTAVAIL:
    case EAFNOSUPPORT:
    case EEXIST:
    case EISDIR:
    case ENAMETOOLONG: return Code::ConfigInvalid;
    default: return Code::IoError;
  }
}

}  // namespace mlctl
