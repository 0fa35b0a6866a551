#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "lib/base/files.hpp"
#include "lib/base/report.hpp"

namespace mlctl {

// A numeric IPv4 or IPv6 address with a TCP port.
class Endpoint {
 public:
  // Prefers IPv4 where a name has both.
  static Result<Endpoint> resolve(const std::string& host, uint16_t port);
  static Result<Endpoint> parse(std::string_view host_and_port);  // "HOST:PORT" or "[::1]:PORT"
  static Endpoint from_bytes(int family, const void* address, uint16_t port);
  static Endpoint of_socket(int fd);

  int family() const { return address_.any.sa_family; }
  uint16_t port() const { return ntohs(address_.v4.sin_port); }
  Endpoint with_port(uint16_t port) const;
  std::string host() const;
  std::string to_string() const;
  bool is_wildcard() const;

  // Whether a socket bound here stands in the way of one bound to `other`. "::" counts as holding IPv4 too.
  bool overlaps(const Endpoint& other) const;

  const sockaddr* address() const { return &address_.any; }
  socklen_t address_size() const { return family() == AF_INET ? sizeof address_.v4 : sizeof address_.v6; }

 private:
  union {
    sockaddr_in6 v6;
    sockaddr_in v4;
    sockaddr any;
  } address_{};
};

Result<uint16_t> parse_port(std::string_view text);

// A bound socket. Without `reuse_address`, even a connection in TIME_WAIT stands in its way.
Result<Fd> bind_to(const Endpoint& endpoint, bool reuse_address);
Result<Fd> listen_on(const Endpoint& endpoint);

}  // namespace mlctl
