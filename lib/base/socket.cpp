#include "lib/base/socket.hpp"

#include <absl/strings/numbers.h>
#include <arpa/inet.h>
#include <netdb.h>

#include <array>
#include <cstring>
#include <memory>

#include "lib/base/text.hpp"

namespace mlctl {
namespace {

Report listen_failure(std::string_view call, const Endpoint& endpoint) {
  const int error = errno;
  return system_failure(error, call, "listen on " + endpoint.to_string());
}

}  // namespace

Result<Endpoint> Endpoint::resolve(const std::string& host, uint16_t port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &list); error != 0) {
    return failure(Code::NameUnresolved, "cannot resolve {}: {}", quote(host), gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(list, freeaddrinfo);
  const addrinfo* best = list;
  while (best != nullptr && best->ai_family != AF_INET) best = best->ai_next;
  if (best == nullptr) best = owner.get();
  Endpoint endpoint;
  std::memcpy(&endpoint.address_, best->ai_addr, best->ai_addrlen);
  return endpoint.with_port(port);
}

Result<Endpoint> Endpoint::parse(std::string_view host_and_port) {
  const size_t colon = host_and_port.rfind(':');
  if (colon == std::string_view::npos) return failure(Code::Usage, "{} is not HOST:PORT", quote(host_and_port));
  const uint16_t port = MLCTL_TRY(parse_port(host_and_port.substr(colon + 1)));
  std::string_view host = host_and_port.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return resolve(host.empty() ? "0.0.0.0" : std::string(host), port);
}

Endpoint Endpoint::from_bytes(int family, const void* address, uint16_t port) {
  Endpoint endpoint;
  endpoint.address_.any.sa_family = family;
  if (family == AF_INET) {
    std::memcpy(&endpoint.address_.v4.sin_addr, address, sizeof(in_addr));
  } else {
    in6_addr& v6 = endpoint.address_.v6.sin6_addr;
    std::memcpy(&v6, address, sizeof v6);
    if (IN6_IS_ADDR_V4MAPPED(&v6)) return from_bytes(AF_INET, &v6.s6_addr32[3], port);
  }
  return endpoint.with_port(port);
}

Endpoint Endpoint::of_socket(int fd) {
  Endpoint endpoint;
  socklen_t size = sizeof endpoint.address_;
  getsockname(fd, &endpoint.address_.any, &size);
  return endpoint;
}

Endpoint Endpoint::with_port(uint16_t port) const {
  Endpoint other = *this;
  other.address_.v4.sin_port = htons(port);  // At the same offset in both families.
  return other;
}

std::string Endpoint::host() const {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(address(), address_size(), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::string Endpoint::to_string() const {
  return family() == AF_INET ? fmt::format("{}:{}", host(), port()) : fmt::format("[{}]:{}", host(), port());
}

bool Endpoint::is_wildcard() const { return host() == (family() == AF_INET ? "0.0.0.0" : "::"); }

bool Endpoint::overlaps(const Endpoint& other) const {
  if (port() != other.port()) return false;
  if (family() != other.family()) return (family() == AF_INET6 ? *this : other).is_wildcard();
  return is_wildcard() || other.is_wildcard() || host() == other.host();
}

Result<uint16_t> parse_port(std::string_view text) {
  uint32_t port = 0;
  if (!absl::SimpleAtoi(text, &port) || port > UINT16_MAX) {
    return failure(Code::Usage, "{} is not a port from 0 to 65535", quote(text));
  }
  return static_cast<uint16_t>(port);
}

Result<Fd> bind_to(const Endpoint& endpoint, bool reuse_address) {
  Fd fd(socket(endpoint.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!fd) return listen_failure("socket", endpoint);
  const int reuse = reuse_address ? 1 : 0;
  const int off = 0;
  setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof reuse);
  if (endpoint.family() == AF_INET6) setsockopt(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  if (bind(fd.get(), endpoint.address(), endpoint.address_size()) != 0) return listen_failure("bind", endpoint);
  return fd;
}

Result<Fd> listen_on(const Endpoint& endpoint) {
  Fd fd = MLCTL_TRY(bind_to(endpoint, /*reuse_address=*/true));
  if (listen(fd.get(), INT32_MAX) != 0) return listen_failure("listen", endpoint);  // The kernel caps the backlog.
  return fd;
}

}  // namespace mlctl
