#include "serve/api/routes.hpp"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include <ranges>

#include "lib/base/system.hpp"
#include "lib/base/text.hpp"
#include "serve/api/inference.hpp"
#include "serve/api/instances.hpp"

namespace mlctl::serve {
namespace {

using Respond = std::function<void(HttpResponse)>;

HttpResponse json_response(const Json& json) { return {.body = to_text(json) + "\n"}; }

HttpResponse readiness(const Result<>& ready, const Json& body) {
  return ready ? json_response(body) : error_response(ready.error(), 503);
}

HttpResponse no_such_route(const HttpRequest& request) {
  return error_response(
      failure(Code::RequestInvalid, "there is no {} {}", request.method, quote(request.target))
          .with_hint("POST to /v1/models/NAME:predict or /v2/models/NAME/infer; GET /v1/models lists the names"),
      404);
}

HttpResponse metrics(const Models& models) {
  std::string out;
  const auto add = [&](std::string_view name, std::string_view type, std::string_view help, auto value_of) {
    out += fmt::format("# HELP mlctl_{0} {1}\n# TYPE mlctl_{0} {2}\n", name, help, type);
    for (const auto& [model, served] : models.all) {
      out += fmt::format("mlctl_{}{{model=\"{}\"}} {}\n", name, model, value_of(served->scheduler()));
    }
  };
  add("requests_total", "counter", "Well-formed requests.", [](auto& s) { return s.counters().requests; });
  add("failures_total", "counter", "Those answered with an error.", [](auto& s) { return s.counters().failures; });
  add("items_total", "counter", "Items sent to workers.", [](auto& s) { return s.counters().items; });
  add("batches_total", "counter", "Batches sent to workers.", [](auto& s) { return s.counters().batches; });
  add("queue_depth", "gauge", "Items waiting for a worker.", [](auto& s) { return s.queue_depth(); });
  return {.body = std::move(out), .content_type = "text/plain; version=0.0.4"};
}

Result<> predict(ServedModel& model, const HttpRequest& request, const Respond& respond) {
  const Signature* signature = MLCTL_TRY(model.signature());
  Instances instances = MLCTL_TRY(read_instances(request.body, *signature));
  model.submit(
      std::move(instances.parts), [origins = std::move(instances.origins), signature, respond](Result<Parts> outputs) {
        Result<std::string> body =
            outputs.and_then([&](const Parts& parts) { return write_predictions(parts, origins, *signature); });
        respond(body ? HttpResponse{.body = std::move(*body)} : error_response(body.error()));
      });
  return {};
}

Result<> infer(ServedModel& model, const HttpRequest& request, const Respond& respond) {
  const Signature* signature = MLCTL_TRY(model.signature());
  size_t json_size = request.body.size();
  if (!request.json_size.empty() &&
      (!absl::SimpleAtoi(request.json_size, &json_size) || json_size > request.body.size())) {
    return failure(Code::RequestInvalid, "{} is not a size within the body", kJsonSizeHeader);
  }
  InferRequest read =
      MLCTL_TRY(read_infer_request(request.body.substr(0, json_size), request.body.substr(json_size), *signature));
  Parts parts;
  parts.push_back(std::move(read.inputs));
  model.submit(std::move(parts), [&model, read = std::move(read), signature, respond](Result<Parts> outputs) {
    if (!outputs) return respond(error_response(outputs.error()));
    InferResponse response = write_infer_response(model.name(), read, outputs->front(), *signature);
    respond({200, std::move(response.body), response.json_size ? "application/octet-stream" : "application/json",
             response.json_size});
  });
  return {};
}

// Takes a name or a version off the front of a path.
std::string_view take_segment(std::string_view& path) {
  const std::string_view segment = path.substr(0, path.find_first_of("/:%"));
  path.remove_prefix(segment.size());
  return segment;
}

Result<> route_to_model(const Models& models, bool v2, std::string_view path, const HttpRequest& request,
                        const Respond& respond) {
  const std::string_view name = take_segment(path);
  const std::string_view version = absl::ConsumePrefix(&path, "/versions/") ? take_segment(path) : "";
  ServedModel& model = *MLCTL_TRY(models.find(name, version));
  if (!v2 && absl::EqualsIgnoreCase(path, "%3Apredict")) path = ":predict";  // Some clients escape the colon.
  if (request.method == "POST" && path == (v2 ? "/infer" : ":predict")) {
    return v2 ? infer(model, request, respond) : predict(model, request, respond);
  }
  if (request.method == "GET" && path == (v2 ? "/ready" : "")) {
    respond(readiness(model.check_ready(), {{"name", name}, {"ready", true}}));
  } else if (request.method == "GET" && path.empty()) {
    respond(json_response(model_metadata(name, *MLCTL_TRY(model.signature()))));
  } else {
    respond(no_such_route(request));
  }
  return {};
}

HttpResponse route_to_server(const Models& models, std::string_view path, const HttpRequest& request) {
  if (request.method != "GET") return no_such_route(request);
  if (path == "/v2/health/live") return json_response({{"live", true}});
  if (path == "/v2/health/ready") return readiness(models.check_ready(), {{"ready", true}});
  if (path == "/v2")
    return json_response({{"name", "mlctl"}, {"version", version()}, {"extensions", {"binary_tensor_data"}}});
  if (path == "/v1/models")
    return json_response({{"models", models.all | std::views::keys | std::ranges::to<std::vector>()}});
  if (path == "/metrics") return metrics(models);
  return no_such_route(request);
}

}  // namespace

HttpResponse error_response(const Report& report, std::optional<int> status) {
  Json body = report.to_json();
  body["error"] = report.message;
  return {.status = status.value_or(info(report.code).http_status), .body = to_text(body) + "\n"};
}

void route(const Models& models, const HttpRequest& request, const Respond& respond) {
  std::string_view path = absl::StripSuffix(request.target.substr(0, request.target.find('?')), "/");
  const bool v2 = absl::ConsumePrefix(&path, "/v2/models/");
  if (!v2 && !absl::ConsumePrefix(&path, "/v1/models/")) return respond(route_to_server(models, path, request));
  if (const Result<> routed = route_to_model(models, v2, path, request, respond); !routed)
    respond(error_response(routed.error()));
}

}  // namespace mlctl::serve
