#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "diag/supervisor.hpp"
#include "serve/batching/scheduler.hpp"
#include "serve/signature.hpp"

namespace mlctl::serve {

// One model: its queue, its worker processes and its timers. Use it only from the thread that runs `io`.
class ServedModel {
 public:
  struct Setup {
    std::string name;
    Path path;
    ModelOptions options;
    int threads = 1;                  // For each worker.
    std::function<void()> on_change;  // Called when `check_ready` or `load_failure` may have changed.
  };

  ServedModel(boost::asio::io_context& io, diag::Supervisor& supervisor, Setup setup);
  ~ServedModel();

  const std::string& name() const;

  // Fails while the model is loading, and once it has no worker left for good. The signature never changes.
  Result<const Signature*> signature() const;
  Result<> check_ready() const;                       // Also fails while every worker is being restarted.
  const std::optional<Report>& load_failure() const;  // Why the model could not be loaded in the first place.

  // The parts must fit the signature. `answer` may be called before this returns.
  void submit(Parts parts, Answer answer);

  // Fails every request, now and from now on.
  void close(const Report& why);

  const Scheduler& scheduler() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

// The models of a server, by name.
class Models {
 public:
  std::map<std::string, std::unique_ptr<ServedModel>, std::less<>> all;
  bool draining = false;

  // Each model has the one version "1".
  Result<ServedModel*> find(std::string_view name, std::string_view version = "") const;
  Result<> check_ready() const;
};

}  // namespace mlctl::serve
