#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <grpcpp/health_check_service_interface.h>

#include <numeric>
#include <thread>

#include "lib/base/system.hpp"
#include "lib/base/text.hpp"
#include "lib/rpc/rpc.hpp"
#include "serve/api/fronts.hpp"
#include "serve/api/inference.grpc.pb.h"
#include "serve/api/inference.hpp"

namespace mlctl::serve {
namespace {

namespace asio = boost::asio;
using namespace inference;  // NOLINT(google-build-using-namespace): the generated messages.

template <class As, class Values>
Result<> append_all(const Values& values, Tensor& tensor) {
  for (const auto& value : values) MLCTL_TRY(tensor.append(static_cast<As>(value)));
  return {};
}

Result<Tensor> read_tensor(const InferCall& call, int index) {
  const WireTensor& wire = call.inputs(index);
  const DataType type = MLCTL_TRY(parse_data_type(wire.datatype()));
  Shape shape(wire.shape().begin(), wire.shape().end());
  if (index < call.raw_input_contents_size())
    return Tensor::from_raw(type, std::move(shape), call.raw_input_contents(index));
  Tensor tensor(type, std::move(shape));
  const Elements& elements = wire.contents();
  MLCTL_TRY(append_all<bool>(elements.bools(), tensor));
  MLCTL_TRY(append_all<int64_t>(elements.ints(), tensor));
  MLCTL_TRY(append_all<int64_t>(elements.longs(), tensor));
  MLCTL_TRY(append_all<uint64_t>(elements.unsigned_ints(), tensor));
  MLCTL_TRY(append_all<uint64_t>(elements.unsigned_longs(), tensor));
  MLCTL_TRY(append_all<double>(elements.floats(), tensor));
  MLCTL_TRY(append_all<double>(elements.doubles(), tensor));
  MLCTL_TRY(append_all<std::string_view>(elements.strings(), tensor));
  return tensor;
}

Result<Parts> read_inputs(const InferCall& call, const Signature& signature) {
  InputSet inputs(signature);
  for (int index = 0; index < call.inputs_size(); ++index) {
    Result<Tensor> tensor = read_tensor(call, index);
    if (!tensor) return std::move(tensor.error()).within("the input " + quote(call.inputs(index).name()));
    MLCTL_TRY(inputs.add(call.inputs(index).name(), std::move(*tensor)));
  }
  Parts parts;
  parts.push_back(MLCTL_TRY(std::move(inputs).finish()));
  return parts;
}

void describe(WireTensor& wire, const std::string& tensor_name, DataType type, const Shape& shape) {
  wire.set_name(tensor_name);
  wire.set_datatype(name(type));
  wire.mutable_shape()->Assign(shape.begin(), shape.end());
}

// gRPC calls arrive on its threads, and are handed to the thread that owns the models. None waits for a model.
class GrpcFront final : public Front, public GRPCInferenceService::CallbackService {
 public:
  GrpcFront(asio::io_context& io, const Models& models) : io_(io), models_(models) {}

  Result<> listen(const Endpoint& wanted) {
    server_ = MLCTL_TRY(rpc::start_server(wanted, *this, kLargestRequest));
    set_ready(false);
    return {};
  }

  Endpoint endpoint() const override { return server_.endpoint; }
  void set_ready(bool ready) override { server_.running->GetHealthCheckService()->SetServingStatus(ready); }

  void drain(Duration longest, std::function<void()> done) override {
    draining_ = std::jthread([this, longest, done = std::move(done)] {
      server_.running->Shutdown(std::chrono::system_clock::now() + longest);
      asio::post(io_, done);
    });
  }

 private:
  using Context = grpc::CallbackServerContext;
  using Reactor = grpc::ServerUnaryReactor;
  using Finish = std::function<void(const Result<>&)>;

  // `begin` either fails, or sees to it that `finish` is called.
  Reactor* start(Context* context, std::function<Result<>(const Finish& finish)> begin) {
    Reactor* reactor = context->DefaultReactor();
    asio::post(io_, [context, reactor, begin = std::move(begin)] {
      const Finish finish = [context, reactor](const Result<>& result) {
        reactor->Finish(rpc::to_status(result, *context));
      };
      if (const Result<> begun = begin(finish); !begun) finish(begun);
    });
    return reactor;
  }

  Reactor* answer(Context* context, std::function<Result<>()> fill_in) {
    return start(context, [fill_in = std::move(fill_in)](const Finish& finish) {
      finish(fill_in());
      return Result<>();
    });
  }

  Reactor* say(Context* context, Verdict* reply, std::function<bool()> question) {
    return answer(context, [reply, question = std::move(question)] {
      reply->set_yes(question());
      return Result<>();
    });
  }

  Reactor* ServerLive(Context* context, const Nothing* /*request*/, Verdict* reply) override {
    return say(context, reply, [] { return true; });
  }

  Reactor* ServerReady(Context* context, const Nothing* /*request*/, Verdict* reply) override {
    return say(context, reply, [this] { return models_.check_ready().has_value(); });
  }

  Reactor* ModelReady(Context* context, const ModelName* request, Verdict* reply) override {
    return say(context, reply, [this, request] {
      return models_.find(request->name(), request->version()).and_then(&ServedModel::check_ready).has_value();
    });
  }

  Reactor* ServerMetadata(Context* context, const Nothing* /*request*/, ServerDescription* reply) override {
    reply->set_name("mlctl");
    reply->set_version(version());
    return answer(context, [] { return Result<>(); });
  }

  Reactor* ModelMetadata(Context* context, const ModelName* request, ModelDescription* reply) override {
    return answer(context, [this, request, reply]() -> Result<> {
      const Signature* signature =
          MLCTL_TRY(models_.find(request->name(), request->version()).and_then(&ServedModel::signature));
      reply->set_name(request->name());
      reply->add_versions("1");
      reply->set_platform(signature->platform);
      for (const TensorSpec& spec : signature->inputs) describe(*reply->add_inputs(), spec.name, spec.type, spec.shape);
      for (const TensorSpec& spec : signature->outputs)
        describe(*reply->add_outputs(), spec.name, spec.type, spec.shape);
      return {};
    });
  }

  Reactor* ModelInfer(Context* context, const InferCall* call, InferAnswer* reply) override {
    return start(context, [this, call, reply](const Finish& finish) -> Result<> {
      ServedModel* model = MLCTL_TRY(models_.find(call->model_name(), call->model_version()));
      const Signature* signature = MLCTL_TRY(model->signature());
      std::vector<size_t> wanted(call->outputs().empty() ? signature->outputs.size() : 0);
      std::ranges::iota(wanted, 0);
      for (const auto& output : call->outputs()) {
        const size_t index = MLCTL_TRY(find_output(*signature, output.name()));
        if (!std::ranges::contains(wanted, index)) wanted.push_back(index);
      }
      reply->set_model_name(call->model_name());
      reply->set_model_version("1");
      reply->set_id(call->id());
      model->submit(MLCTL_TRY(read_inputs(*call, *signature)), [=](Result<Parts> outputs) {
        finish(outputs.transform([&](const Parts& parts) {
          for (const size_t index : wanted) {
            const Tensor& tensor = parts[0][index];
            describe(*reply->add_outputs(), signature->outputs[index].name, tensor.type(), tensor.shape);
            reply->add_raw_output_contents(tensor.raw());
          }
        }));
      });
      return {};
    });
  }

  asio::io_context& io_;
  const Models& models_;
  rpc::Server server_;
  std::jthread draining_;
};

}  // namespace

Result<std::unique_ptr<Front>> open_grpc(asio::io_context& io, const Endpoint& endpoint, const Models& models) {
  auto front = std::make_unique<GrpcFront>(io, models);
  MLCTL_TRY(front->listen(endpoint));
  return front;
}

}  // namespace mlctl::serve
