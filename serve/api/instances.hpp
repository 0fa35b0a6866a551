#pragma once

#include <string>
#include <vector>

#include "serve/batching/scheduler.hpp"
#include "serve/signature.hpp"

// The bodies of POST /v1/models/NAME:predict.
namespace mlctl::serve {

// How the instances of a request became its parts.
struct PartOrigin {
  size_t instances = 0;
  bool stacked = true;  // Along a new first axis. Otherwise the one instance was a whole input already.
};

struct Instances {
  Parts parts;
  std::vector<PartOrigin> origins;
};

Result<Instances> read_instances(std::string_view body, const Signature& signature);
Result<std::string> write_predictions(const Parts& outputs, std::span<const PartOrigin> origins,
                                      const Signature& signature);

}  // namespace mlctl::serve
