#pragma once

#include <cstdint>
#include <string_view>

namespace mlctl {

std::string_view version();

// The CPUs that this process may use, by its affinity and its container's quota.
int cpu_count();

// From the kernel, so it also suits secrets.
uint64_t random_u64();

}  // namespace mlctl
