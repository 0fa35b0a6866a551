#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>

#include <algorithm>

#include "diag/supervisor.hpp"
#include "lib/base/signals.hpp"
#include "train/roles.hpp"

namespace mlctl::train {
namespace {

constexpr Duration kGrace = 5s;

// Training starts over when one of the others dies, so a death that repeats must end the job soon. A worker's death
// costs little, and --max-failures already bounds it.
constexpr int kMostRestarts = 3;
constexpr int kMostWorkerRestarts = 100;

// Every role ends with the job's own report when the job is over.
bool is_job_result(const Report& report) { return report.details.contains("state"); }

// As opposed to refusing to start, which it would do again.
bool died(const Report& report) {
  if (is_job_result(report) || report.code == Code::Cancelled) return false;
  return report.code == Code::Internal || std::ranges::contains(report.evidence, "signal", &Evidence::kind);
}

class LocalJob {
 public:
  explicit LocalJob(const LocalOptions& options) : options_(options), workers_left_(options.workers) {
    add("master", std::nullopt, [this](const Report& report) { end_with(report); });
    for (size_t index = 0; index < options.pservers; ++index) {
      add("pserver", index, [this](const Report& report) {
        if (!is_job_result(report)) end_with(report);
      });
    }
    for (size_t index = 0; index < options.workers; ++index) {
      add("worker", index, [this](const Report& report) {
        if (--workers_left_ == 0 && !is_job_result(report)) end_with(report);
      });
    }
    signals_.async_wait([this](boost::system::error_code /*cancelled*/, int signal) {
      reports_.push_back(stopped_by(signal));
      supervisor_.stop(signal, kGrace);
    });
  }

  Report run() {
    io_.run();
    // What the others say once they have been stopped only echoes the first, but the master knows how far the job got.
    Report report = reports_.front();
    const auto result = std::ranges::find_if(reports_, is_job_result);
    if (result == reports_.end()) return report;
    if (result->ok()) return *result;
    report.details.update(result->details);
    return report;
  }

 private:
  void add(const std::string& role, std::optional<size_t> index, const std::function<void(const Report&)>& on_end) {
    std::vector<std::string> arguments =
        index ? std::vector<std::string>{"--index", std::to_string(*index)} : options_.master_arguments;
    arguments.insert(arguments.begin(), {"train", role});
    arguments.insert(arguments.end(), options_.site_arguments.begin(), options_.site_arguments.end());
    ++children_left_;
    supervisor_.add({.name = index ? fmt::format("{} {}", role, *index) : role,
                     .arguments = arguments,
                     .max_restarts = role == "worker" ? kMostWorkerRestarts : kMostRestarts,
                     .on_exit = died,
                     .on_end = [this, on_end](const Report& report) {
                       on_end(report);
                       if (--children_left_ == 0) io_.stop();
                     }});
  }

  void end_with(const Report& report) {
    reports_.push_back(report);
    supervisor_.stop(SIGTERM, kGrace);
  }

  const LocalOptions& options_;
  boost::asio::io_context io_;
  boost::asio::signal_set signals_{io_, SIGTERM, SIGINT};
  diag::Supervisor supervisor_{io_};
  std::vector<Report> reports_;  // In the order in which they came.
  size_t workers_left_;
  size_t children_left_ = 0;
};

}  // namespace

Report run_local(const LocalOptions& options) { return LocalJob(options).run(); }

}  // namespace mlctl::train
