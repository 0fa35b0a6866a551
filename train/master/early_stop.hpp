#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace mlctl::train {

// Decides from the held-out loss after each pass which pass to keep, and when more passes are of no use.
class EarlyStop {
 public:
  // A pass over little data is only a few steps, so it gets more passes to show progress in.
  explicit EarlyStop(uint64_t steps_per_pass)
      : patience_(static_cast<int>(std::clamp<uint64_t>(100 / steps_per_pass, 2, 50))),
        most_passes_(static_cast<int>(std::clamp<uint64_t>(2000 / steps_per_pass, 30, 300))) {}

  // Returns whether this pass is the best so far.
  bool record(double loss) {
    ++passes_;
    if (loss < loss_at_progress_ * (1 - kLeastProgress)) {
      loss_at_progress_ = loss;
      pass_of_progress_ = passes_;
    }
    const bool is_best = loss < best_loss_;
    best_loss_ = std::min(best_loss_, loss);
    return is_best;
  }

  bool should_stop() const { return passes_ - pass_of_progress_ >= patience_ || passes_ >= most_passes_; }

 private:
  static constexpr double kLeastProgress = 0.001;

  int patience_;
  int most_passes_;
  int passes_ = 0;
  int pass_of_progress_ = 0;
  double loss_at_progress_ = INFINITY;
  double best_loss_ = INFINITY;
};

}  // namespace mlctl::train
