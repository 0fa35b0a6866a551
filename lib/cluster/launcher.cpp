#include "lib/cluster/launcher.hpp"

#include <absl/strings/numbers.h>

#include <cstdlib>

namespace mlctl::cluster {

std::optional<int> launcher_rank() {
  // The innermost launcher first: torchrun and mpirun often run inside a Slurm or Kubernetes job.
  for (const char* name :
       {"RANK", "PADDLE_TRAINER_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "JOB_COMPLETION_INDEX"}) {
    const char* value = std::getenv(name);
    if (int rank = 0; value != nullptr && absl::SimpleAtoi(value, &rank)) return rank;
  }
  return std::nullopt;
}

}  // namespace mlctl::cluster
