#include <csignal>

#include "diag/supervisor.hpp"
#include "lib/base/signals.hpp"
#include "serve/serve.hpp"
#include "serve/worker/backend.hpp"
#include "serve/worker/channel.hpp"

namespace mlctl::serve {

Report run_model_worker(const Path& model, int threads) {
  // Ctrl-C and service managers signal the whole group, and the server needs its workers while it drains.
  for (const int signal : stop_signals()) std::signal(signal, SIG_IGN);
  Channel channel{Fd(diag::kFirstExtraFd), Fd(diag::kFirstExtraFd + 1)};

  const Json settings = Json::parse(MLCTL_TRY(channel.receive()).body);

  std::error_code ignored;
  const std::unique_ptr<Backend> backend =
      MLCTL_TRY(std::filesystem::is_directory(model, ignored) ? load_trained(model) : load_onnx(model, threads));
  backend->signature.batched = settings["batching"] && (backend->signature.batched || probe_batching(*backend));
  MLCTL_TRY(channel.send(Channel::Kind::Ready, to_text(backend->signature.to_json())));
  for (;;) {
    const Result<Tensors> outputs = backend->run(MLCTL_TRY(Channel::unpack(MLCTL_TRY(channel.receive()).body)));
    MLCTL_TRY(outputs ? channel.send(*outputs)
                      : channel.send(Channel::Kind::Failure, to_text(outputs.error().to_json())));
  }
}

}  // namespace mlctl::serve
