#pragma once

#include <optional>

namespace mlctl::cluster {

// This process's rank, if a launcher gave it one.
std::optional<int> launcher_rank();

}  // namespace mlctl::cluster
