#pragma once

#include <memory>
#include <mutex>

#include "train/protocol.hpp"

namespace mlctl::train {

// One pserver's share of the weights, behind its fence. Thread-safe, and touches no socket.
// train.proto says what each call does. A call that is refused changes nothing.
class Shard {
 public:
  Result<> configure(const v1::ConfigureRequest& request, v1::Empty& reply);
  Result<> exchange(const v1::ExchangeRequest& request, v1::ExchangeReply& reply);
  Result<> scan(const v1::ScanRequest& request, v1::ScanReply& reply);

 private:
  class Generation;

  Result<std::shared_ptr<Generation>> generation_for(const v1::Fence& fence);

  std::mutex mutex_;
  v1::Fence fence_;
  std::shared_ptr<Generation> generation_;
};

}  // namespace mlctl::train
