#pragma once

#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "lib/rpc/rpc.hpp"
#include "train/protocol.hpp"

namespace mlctl::train {

// A gRPC call that runs while its caller does something else, and is sent again until it gets through.
// The request and the reply must outlive it.
class PendingCall {
 public:
  using Send = std::function<void(grpc::ClientContext*, std::function<void(grpc::Status)>)>;

  PendingCall(std::string peer, std::string token, Send send)
      : peer_(std::move(peer)), token_(std::move(token)), send_(std::move(send)) {
    attempt();
  }
  PendingCall(const PendingCall&) = delete;
  PendingCall& operator=(const PendingCall&) = delete;

  ~PendingCall() {
    if (!status_.valid()) return;
    context_->TryCancel();
    status_.wait();
  }

  // `keep_waiting` is asked every few milliseconds while there is no answer, and its failure becomes the call's.
  Result<> wait(const std::function<Result<>(Duration waited)>& keep_waiting) {
    AwakeClock clock;
    const TimePoint start = clock.now();
    for (;;) {
      while (status_.wait_for(kPoll) != std::future_status::ready) MLCTL_TRY(keep_waiting(clock.now() - start));
      const Result<> result = rpc::from_status(status_.get(), *context_, peer_);
      if (result || !is_transient(result.error())) return result;
      MLCTL_TRY(keep_waiting(clock.now() - start));
      std::this_thread::sleep_for(kPoll);
      attempt();
    }
  }

 private:
  static constexpr Duration kPoll = 20ms;
  static constexpr Duration kAttemptTimeout = 60s;

  void attempt() {
    context_ = std::make_unique<grpc::ClientContext>();
    rpc::prepare_call(*context_, token_, kAttemptTimeout);
    const auto promise = std::make_shared<std::promise<grpc::Status>>();
    status_ = promise->get_future();
    send_(context_.get(), [promise](const grpc::Status& status) { promise->set_value(status); });
  }

  std::string peer_;
  std::string token_;
  Send send_;
  std::unique_ptr<grpc::ClientContext> context_;
  std::future<grpc::Status> status_;
};

}  // namespace mlctl::train
