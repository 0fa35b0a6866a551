#pragma once

#include <memory>

#include "lib/base/files.hpp"
#include "serve/signature.hpp"

namespace mlctl::serve {

// A loaded model, inside a worker process.
class Backend {
 public:
  virtual ~Backend() = default;

  // The inputs fit the signature.
  virtual Result<Tensors> run(const Tensors& inputs) = 0;

  Signature signature;
};

Result<std::unique_ptr<Backend>> load_onnx(const Path& file, int threads);  // Not batched until it is probed.
Result<std::unique_ptr<Backend>> load_trained(const Path& folder);

// Whether the first axis is a batch: a made-up row must give the same outputs alone and beside any others.
// A model that accepts none of the made-up inputs is taken not to be batched, which is always safe.
bool probe_batching(Backend& backend);

}  // namespace mlctl::serve
