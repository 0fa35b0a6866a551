#pragma once

#include <span>

#include "lib/base/random.hpp"
#include "lib/model/cpu_kernels.hpp"
#include "train/train.pb.h"

namespace mlctl::train {

// How the weights of one parameter begin and change. They lie in memory with the optimizer's state right after them.
class Optimizer {
 public:
  Optimizer(const v1::ParameterSpec& spec, uint64_t seed)
      : adagrad_(spec.optimizer().kind() == v1::Optimizer::KIND_ADAGRAD),
        rate_(spec.optimizer().learning_rate()),
        init_range_(spec.init_range()),
        init_center_(spec.init_center()),
        seed_(seed) {
    for (const char c : spec.name()) seed_ = mix(seed_, c);
  }

  size_t floats_for(size_t weights) const { return adagrad_ ? 2 * weights : weights; }

  // The same, whichever shard asks and whenever.
  float initial_weight(uint64_t row, uint64_t position) const {
    return init_center_ + (init_range_ * symmetric_uniform(mix(mix(seed_, row), position)));
  }

  void apply(std::span<const float> gradients, float* weights) const {
    if (adagrad_) return model::cpu::adagrad_step(rate_, gradients, weights, weights + gradients.size());
    for (size_t i = 0; i < gradients.size(); ++i) weights[i] -= rate_ * gradients[i];
  }

 private:
  bool adagrad_;
  float rate_;
  float init_range_;
  float init_center_;
  uint64_t seed_;
};

}  // namespace mlctl::train
