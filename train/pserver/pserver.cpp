#include "lib/base/signals.hpp"
#include "train/master_link.hpp"
#include "train/pserver/shard.hpp"
#include "train/role_server.hpp"

namespace mlctl::train {
namespace {

class ShardService final : public v1::ParameterServer::Service {
 public:
  explicit ShardService(const MasterLink& link) : link_(link) {}

 private:
  using Context = grpc::ServerContext;

  template <class Handler, class Request, class Reply>
  grpc::Status handle(Context* context, Handler handler, const Request* request, Reply* reply) try {
    const std::string token = link_.token();
    if (token.empty() || !rpc::has_token(*context, token)) return rpc::to_status(wrong_token(), *context);
    return rpc::to_status((shard_.*handler)(*request, *reply), *context);
  } catch (const std::bad_alloc&) {
    std::terminate();  // gRPC would swallow it, and leave a push half applied.
  }

  grpc::Status Configure(Context* context, const v1::ConfigureRequest* request, v1::Empty* reply) override {
    return handle(context, &Shard::configure, request, reply);
  }
  grpc::Status Exchange(Context* context, const v1::ExchangeRequest* request, v1::ExchangeReply* reply) override {
    return handle(context, &Shard::exchange, request, reply);
  }
  grpc::Status Scan(Context* context, const v1::ScanRequest* request, v1::ScanReply* reply) override {
    return handle(context, &Shard::scan, request, reply);
  }

  const MasterLink& link_;
  Shard shard_;
};

}  // namespace

Report run_pserver(const SiteOptions& site, std::optional<uint32_t> index, const std::string& listen) {
  catch_stop_signals();
  MasterLink link(site, v1::ROLE_PSERVER, index);
  ShardService service(link);
  const RoleServer server = MLCTL_TRY(start_role_server(listen, service));
  link.start(server.address);
  for (;; std::this_thread::sleep_for(20ms)) MLCTL_TRY(link.check_running());
}

}  // namespace mlctl::train
