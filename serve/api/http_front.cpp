#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <fmt/compile.h>

#include "serve/api/fronts.hpp"
#include "serve/api/routes.hpp"

namespace mlctl::serve {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using Error = boost::system::error_code;
using Socket = tcp::socket::rebind_executor<asio::io_context::executor_type>::other;

constexpr uint32_t kLargestHeader = 32 << 10;
constexpr size_t kReadSize = 64 << 10;                  // Left alone, Beast reads 512 bytes at a time.
constexpr size_t kMostArrivingBytes = size_t{2} << 30;  // Of the bodies that are on their way, together.
constexpr size_t kMostConnections = 10'000;
constexpr Duration kLongestIdle = 5min;
constexpr Duration kLongestTransfer = 60s;  // For a request's body to arrive, or a response to leave.
constexpr Duration kLongestFarewell = 2s;

// What the connections of one port share. They may outlive the front.
struct Port {
  const Models& models;
  size_t connections = 0;
  size_t arriving_bytes = 0;
  size_t requests = 0;  // From their headers' arrival until their responses have left.
  std::function<void()> when_drained;

  void end_request() {
    if (--requests == 0) report_drained();
  }
  void report_drained() {
    if (when_drained) std::exchange(when_drained, nullptr)();
  }
};

std::string format_head(const HttpResponse& response, bool keep_alive) {
  std::string head =
      fmt::format(FMT_COMPILE("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: {}\r\n"),
                  response.status, std::string_view(http::obsolete_reason(http::int_to_status(response.status))),
                  response.content_type, response.body.size(), keep_alive ? "keep-alive" : "close");
  if (response.json_size) head += fmt::format("{}: {}\r\n", kJsonSizeHeader, *response.json_size);
  if (response.status == 429 || response.status == 503) head += "Retry-After: 1\r\n";
  return head += "\r\n";
}

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Socket socket, std::shared_ptr<Port> port)
      : socket_(std::move(socket)), timer_(socket_.get_executor()), port_(std::move(port)) {
    ++port_->connections;
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() { --port_->connections; }

  void start() {
    Error ignored;
    std::ignore = socket_.set_option(tcp::no_delay(true), ignored);
    buffer_.reserve(kReadSize);
    if (port_->connections <= kMostConnections) return read_header();
    refuse(error_response(failure(Code::Overloaded, "the server has its limit of {} connections", kMostConnections)));
  }

 private:
  // The handler of an operation, which keeps the connection alive until then.
  auto then(void (Connection::*next)(Error)) {
    return [self = shared_from_this(), next](Error error, size_t /*bytes*/) { (*self.*next)(error); };
  }

  // The timer is moved only when it has to fire sooner, which spares a system call for each request.
  void allow(Duration time) {
    deadline_ = Clock::now() + time;
    if (!watching_ || deadline_ < timer_.expiry()) watch();
  }

  void watch() {
    watching_ = true;
    timer_.expires_at(std::min(deadline_, Clock::now() + kLongestTransfer));
    timer_.async_wait([weak = weak_from_this()](Error cancelled) {
      const auto self = weak.lock();
      if (cancelled || !self) return;
      if (Clock::now() < self->deadline_) return self->watch();
      std::ignore = self->socket_.close(cancelled);
    });
  }

  void read_header() {
    parser_ = std::make_unique<http::request_parser<http::string_body>>();
    parser_->body_limit(kLargestRequest);
    parser_->header_limit(kLargestHeader);
    allow(kLongestIdle);
    http::async_read_header(socket_, buffer_, *parser_, then(&Connection::on_header));
  }

  void on_header(Error error) {
    if (error) return on_read_error(error);
    in_request_ = true;
    ++port_->requests;
    port_->arriving_bytes += arriving_bytes_ = parser_->content_length().value_or(0);
    if (arriving_bytes_ > kReadSize && port_->arriving_bytes > kMostArrivingBytes) {
      return refuse(error_response(failure(Code::Overloaded, "too many large requests are arriving at once")));
    }
    allow(kLongestTransfer);
    if (!boost::beast::iequals(parser_->get()[http::field::expect], "100-continue")) return read_body({});
    static constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
    asio::async_write(socket_, asio::buffer(kContinue), then(&Connection::read_body));
  }

  void read_body(Error error) {
    parser_->eager(true);
    if (!error && !parser_->is_done() && buffer_.size() > 0) {  // A small body has come with its header.
      buffer_.consume(parser_->put(buffer_.data(), error));
      if (error == http::error::need_more) error = {};
    }
    if (error || parser_->is_done()) return on_body(error);
    http::async_read(socket_, buffer_, *parser_, then(&Connection::on_body));
  }

  void on_body(Error error) {
    if (error) return on_read_error(error);
    port_->arriving_bytes -= std::exchange(arriving_bytes_, 0);
    deadline_ = TimePoint::max();  // The model answers by its own deadline.
    const auto& request = parser_->get();
    keep_alive_ = request.keep_alive();
    is_head_ = request.method() == http::verb::head;
    if (const auto coding = request[http::field::content_encoding]; !coding.empty() && coding != "identity") {
      return respond(error_response(failure(Code::RequestInvalid, "this server does not take compressed bodies"), 415));
    }
    const std::string body = std::move(parser_->get().body());
    route(port_->models,
          {is_head_ ? "GET" : std::string_view(request.method_string()), request.target(), body,
           request[kJsonSizeHeader]},
          [self = shared_from_this()](HttpResponse response) { self->respond(std::move(response)); });
  }

  void on_read_error(Error error) {
    if (error == http::error::body_limit) {
      return refuse(error_response(
          failure(Code::RequestInvalid, "the body is larger than the limit of {} MiB", kLargestRequest >> 20)
              .with_hint("split it into several requests"),
          413));
    }
    if (error == http::error::header_limit) {
      return refuse(error_response(
          failure(Code::RequestInvalid, "the header is larger than the limit of {} KiB", kLargestHeader >> 10), 431));
    }
    const bool is_bad_http = error.category() == http::make_error_code(http::error::bad_method).category();
    if (!is_bad_http || error == http::error::end_of_stream) return end_request();
    refuse(error_response(failure(Code::RequestInvalid, "the request is not valid HTTP/1: {}", error.message())
                              .with_hint("this port takes plain HTTP; gRPC has a port of its own")));
  }

  void refuse(HttpResponse response) {
    keep_alive_ = false;
    respond(std::move(response));
  }

  void respond(HttpResponse response) {
    keep_alive_ = keep_alive_ && !port_->models.draining;
    head_ = format_head(response, keep_alive_);
    body_ = is_head_ ? "" : std::move(response.body);
    allow(kLongestTransfer);
    asio::async_write(socket_, std::array{asio::buffer(head_), asio::buffer(body_)}, then(&Connection::on_written));
  }

  void on_written(Error error) {
    std::string().swap(body_);
    end_request();
    if (error) return;
    if (keep_alive_) return read_header();
    std::ignore = socket_.shutdown(tcp::socket::shutdown_send, error);
    allow(kLongestFarewell);
    discard_input({});
  }

  // Closing with input unread resets the connection, and the client would lose the response.
  void discard_input(Error error) {
    buffer_.clear();
    if (!error) socket_.async_read_some(buffer_.prepare(kReadSize), then(&Connection::discard_input));
  }

  void end_request() {
    port_->arriving_bytes -= std::exchange(arriving_bytes_, 0);
    if (std::exchange(in_request_, false)) port_->end_request();
  }

  Socket socket_;
  asio::steady_timer timer_;
  std::shared_ptr<Port> port_;
  boost::beast::flat_buffer buffer_;
  std::unique_ptr<http::request_parser<http::string_body>> parser_;
  std::string head_;
  std::string body_;
  size_t arriving_bytes_ = 0;
  TimePoint deadline_;
  bool watching_ = false;
  bool in_request_ = false;
  bool keep_alive_ = false;
  bool is_head_ = false;
};

class HttpFront final : public Front {
 public:
  HttpFront(asio::io_context& io, Fd socket, const Models& models)
      : io_(io),
        endpoint_(Endpoint::of_socket(socket.get())),
        acceptor_(io, endpoint_.family() == AF_INET ? tcp::v4() : tcp::v6(), socket.release()),
        timer_(io),
        port_(std::make_shared<Port>(models)) {
    accept();
  }

  Endpoint endpoint() const override { return endpoint_; }

  void drain(Duration longest, std::function<void()> done) override {
    acceptor_.close();
    port_->when_drained = std::move(done);
    timer_.expires_after(port_->requests == 0 ? 0s : longest);
    timer_.async_wait([port = port_](Error /*cancelled*/) { port->report_drained(); });
  }

 private:
  void accept() {
    if (!acceptor_.is_open()) return;
    acceptor_.async_accept(io_, [this](Error error, Socket socket) {
      if (!error) std::make_shared<Connection>(std::move(socket), port_)->start();
      if (!error || !acceptor_.is_open()) return accept();
      timer_.expires_after(50ms);  // Out of descriptors, most likely. Trying again at once would spin.
      timer_.async_wait([this](Error /*cancelled*/) { accept(); });
    });
  }

  asio::io_context& io_;
  Endpoint endpoint_;
  tcp::acceptor acceptor_;
  asio::steady_timer timer_;
  std::shared_ptr<Port> port_;
};

}  // namespace

Result<std::unique_ptr<Front>> open_http(asio::io_context& io, const Endpoint& endpoint, const Models& models) {
  return std::make_unique<HttpFront>(io, MLCTL_TRY(listen_on(endpoint)), models);
}

}  // namespace mlctl::serve
