#pragma once

#include <cstdint>
#include <string_view>

namespace mlctl {

std::string_view version();

// The CPUs that this process may use, by its affinity and its container's quota.
int cpu_count();

// Has malloc keep freed blocks of a batch's size. By default it hands each back to the kernel, and the next batch
// faults every page in again.
void keep_freed_memory();

// From the kernel, so it also suits secrets.
uint64_t random_u64();

}  // namespace mlctl
