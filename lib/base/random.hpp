#pragma once

#include <cstdint>

namespace mlctl {

// Spreads a seed and a value over 64 bits (the SplitMix64 finaliser). Sampling, sharding and initial weights are
// functions of this, so that separate processes agree on them without talking.
constexpr uint64_t mix(uint64_t seed, uint64_t value) {
  uint64_t bits = (seed * 0xd1342543de82ef95) + ((value + 1) * 0x9e3779b97f4a7c15);
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// Uniform in [-1, 1).
constexpr float symmetric_uniform(uint64_t bits) { return (static_cast<float>(bits >> 40) * 0x1p-23F) - 1; }

}  // namespace mlctl
