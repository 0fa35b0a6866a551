#include "serve/api/inference.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "lib/base/text.hpp"
#include "serve/api/json_tensors.hpp"

namespace mlctl::serve {
namespace {

using simdjson::SUCCESS;
using simdjson::dom::element;

template <class T>
Result<T> required(simdjson::simdjson_result<element> json, std::string_view what) {
  T value;
  if (json.get(value) != SUCCESS)
    return failure(Code::RequestInvalid, "{} is missing, or of the wrong JSON type", what);
  return value;
}

template <class T>
std::optional<T> parameter(simdjson::simdjson_result<element> parameters, std::string_view key) {
  T value;
  return parameters[key].get(value) == SUCCESS ? std::optional(value) : std::nullopt;
}

Result<Tensor> read_tensor(element json, std::string_view& binary) {
  const DataType type =
      MLCTL_TRY(parse_data_type(MLCTL_TRY(required<std::string_view>(json["datatype"], "its datatype"))));
  Shape shape;
  for (const element dim : MLCTL_TRY(required<simdjson::dom::array>(json["shape"], "its shape"))) {
    if (dim.get(shape.emplace_back()) != SUCCESS)
      return failure(Code::RequestInvalid, "its shape is not a list of integers");
  }
  if (const auto size = parameter<uint64_t>(json["parameters"], "binary_data_size")) {
    if (*size > binary.size())
      return failure(Code::RequestInvalid, "its binary_data_size reaches past the end of the body");
    const std::string_view raw = binary.substr(0, *size);
    binary.remove_prefix(*size);
    return Tensor::from_raw(type, std::move(shape), raw);
  }
  Tensor tensor(type, std::move(shape));
  MLCTL_TRY(read_nested(MLCTL_TRY(required<element>(json["data"], "its data")), Signature(), tensor));
  return tensor;
}

Result<std::vector<WantedOutput>> read_wanted_outputs(simdjson::dom::object request, const Signature& signature) {
  const bool all_binary = parameter<bool>(request["parameters"], "binary_data_output").value_or(false);
  std::vector<WantedOutput> wanted;
  if (simdjson::dom::array list; request["outputs"].get(list) == SUCCESS) {
    for (const element output : list) {
      const size_t index =
          MLCTL_TRY(find_output(signature, MLCTL_TRY(required<std::string_view>(output["name"], "an output's name"))));
      if (parameter<uint64_t>(output["parameters"], "classification").value_or(0) > 0) {
        return failure(Code::RequestInvalid, "this server does not have the classification extension");
      }
      if (std::ranges::contains(wanted, index, &WantedOutput::index)) continue;
      wanted.push_back({index, parameter<bool>(output["parameters"], "binary_data").value_or(all_binary)});
    }
  }
  if (wanted.empty()) {
    for (size_t index = 0; index < signature.outputs.size(); ++index) wanted.push_back({index, all_binary});
  }
  return wanted;
}

// A table's column may come in any type, and as N rows of one value.
Result<Tensor> as_column(const Tensor& given, DataType type, const Signature& signature) {
  Tensor column(type, given.shape);
  if (column.shape.size() == 2 && column.shape[1] == 1) column.shape.pop_back();
  for (size_t i = 0; i < given.size(); ++i) MLCTL_TRY(signature.append_input(column, given.at(i)));
  return column;
}

}  // namespace

Result<> InputSet::add(std::string_view name, Tensor tensor) {
  const std::optional<size_t> index = signature_.find_input(name);
  if (!index && signature_.columns) return {};
  if (!index) return failure(Code::RequestInvalid, "the model has no input {}", quote(name));
  if (given_[*index]) return failure(Code::RequestInvalid, "the input {} is given twice", quote(name));
  const TensorSpec& spec = signature_.inputs[*index];
  Result<Tensor> checked = tensor.check_filled().and_then([&]() -> Result<Tensor> {
    return signature_.columns ? as_column(tensor, spec.type, signature_) : std::move(tensor);
  });
  if (!checked) return std::move(checked.error()).within("the input " + quote(name));
  MLCTL_TRY(spec.check(*checked));
  given_[*index] = std::move(*checked);
  return {};
}

Result<Tensors> InputSet::finish() && {
  Tensors inputs;
  for (std::optional<Tensor>& tensor : given_) {
    const std::string& name = signature_.inputs[inputs.size()].name;
    if (!tensor) return failure(Code::RequestInvalid, "the input {} is missing", quote(name));
    inputs.push_back(std::move(*tensor));
    if (signature_.columns && inputs.back().rows() != inputs[0].rows()) {
      return failure(Code::RequestInvalid, "the columns {} and {} are of different lengths",
                     quote(signature_.inputs[0].name), quote(name));
    }
  }
  return inputs;
}

Result<size_t> find_output(const Signature& signature, std::string_view name) {
  const auto found = std::ranges::find(signature.outputs, name, &TensorSpec::name);
  if (found == signature.outputs.end()) return failure(Code::RequestInvalid, "the model has no output {}", quote(name));
  return found - signature.outputs.begin();
}

Result<InferRequest> read_infer_request(std::string_view json, std::string_view binary, const Signature& signature) {
  const simdjson::dom::object request = MLCTL_TRY(parse_json_object(json));
  InputSet inputs(signature);
  for (const element input : MLCTL_TRY(required<simdjson::dom::array>(request["inputs"], "the list of inputs"))) {
    const auto name = MLCTL_TRY(required<std::string_view>(input["name"], "an input's name"));
    Result<Tensor> tensor = read_tensor(input, binary);
    if (!tensor) return std::move(tensor.error()).within("the input " + quote(name));
    MLCTL_TRY(inputs.add(name, std::move(*tensor)));
  }
  if (!binary.empty())
    return failure(Code::RequestInvalid, "the body has {} that no input claims", count_of(binary.size(), "byte"));
  InferRequest read{MLCTL_TRY(std::move(inputs).finish()), MLCTL_TRY(read_wanted_outputs(request, signature))};
  if (std::string_view id; request["id"].get(id) == SUCCESS) read.id = id;
  return read;
}

InferResponse write_infer_response(std::string_view model, const InferRequest& request, const Tensors& outputs,
                                   const Signature& signature) {
  InferResponse response;
  std::string& out = response.body;
  out = fmt::format(R"({{"model_name":"{}","model_version":"1",)", model);
  if (!request.id.empty()) out += fmt::format(R"("id":{},)", to_text(request.id));
  out += R"("outputs":[)";
  for (const WantedOutput& wanted : request.outputs) {
    const Tensor& tensor = outputs[wanted.index];
    if (&wanted != request.outputs.data()) out += ',';
    out += fmt::format(R"({{"name":{},"datatype":"{}","shape":[{}],)", to_text(signature.outputs[wanted.index].name),
                       name(tensor.type()), fmt::join(tensor.shape, ","));
    if (wanted.binary) {
      out += fmt::format(R"("parameters":{{"binary_data_size":{}}})", tensor.raw().size());
    } else {
      out += R"("data":)";
      write_nested(tensor, 0, std::array{static_cast<int64_t>(tensor.size())}, out);
    }
    out += '}';
  }
  out += "]}\n";
  for (const WantedOutput& wanted : request.outputs) {
    if (!wanted.binary) continue;
    response.json_size = response.json_size.value_or(out.size());
    out += outputs[wanted.index].raw();
  }
  return response;
}

Json model_metadata(std::string_view model, const Signature& signature) {
  const auto describe = [](const std::vector<TensorSpec>& specs) {
    Json list = Json::array();
    for (const TensorSpec& spec : specs) {
      list.push_back({{"name", spec.name}, {"datatype", name(spec.type)}, {"shape", spec.shape}});
    }
    return list;
  };
  return {{"name", model},
          {"versions", {"1"}},
          {"platform", signature.platform},
          {"inputs", describe(signature.inputs)},
          {"outputs", describe(signature.outputs)}};
}

}  // namespace mlctl::serve
