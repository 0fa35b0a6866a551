#pragma once

#include <sys/types.h>

#include <span>
#include <string>

#include "lib/base/files.hpp"

namespace mlctl::diag {

// Runs this executable again, with the standard streams, `fds` as descriptors 3, 4, ..., and no others.
// The kernel kills the child when the calling thread ends.
Result<pid_t> spawn_self(std::span<const std::string> arguments, std::span<const Fd> fds);

}  // namespace mlctl::diag
