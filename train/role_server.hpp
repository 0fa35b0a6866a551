#pragma once

#include <string>

#include "lib/rpc/rpc.hpp"

namespace mlctl::train {

struct RoleServer {
  rpc::Server server;
  std::string address;  // Where the other roles can reach it.
};

// A taken port is PORT_IN_USE, with its holder.
Result<RoleServer> start_role_server(const std::string& listen, grpc::Service& service);

}  // namespace mlctl::train
