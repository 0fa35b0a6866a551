#pragma once

#include <optional>
#include <string>
#include <vector>

#include "serve/signature.hpp"

// The Open Inference Protocol (KServe v2): what its HTTP and gRPC forms share, and the bodies of the HTTP form.
namespace mlctl::serve {

// Collects a request's inputs, in any order, and checks them against the model.
class InputSet {
 public:
  explicit InputSet(const Signature& signature) : signature_(signature), given_(signature.inputs.size()) {}

  Result<> add(std::string_view name, Tensor tensor);
  Result<Tensors> finish() &&;

 private:
  const Signature& signature_;
  std::vector<std::optional<Tensor>> given_;
};

Result<size_t> find_output(const Signature& signature, std::string_view name);

struct WantedOutput {
  size_t index = 0;
  bool binary = false;
};

struct InferRequest {
  Tensors inputs;
  std::vector<WantedOutput> outputs;
  std::string id;
};

// With Triton's binary tensors, the JSON is followed by `binary`.
Result<InferRequest> read_infer_request(std::string_view json, std::string_view binary, const Signature& signature);

struct InferResponse {
  std::string body;
  std::optional<size_t> json_size;  // If binary tensors follow the JSON.
};

InferResponse write_infer_response(std::string_view model, const InferRequest& request, const Tensors& outputs,
                                   const Signature& signature);

Json model_metadata(std::string_view model, const Signature& signature);

}  // namespace mlctl::serve
