#include "cli/command.hpp"
#include "lib/base/text.hpp"
#include "train/roles.hpp"

namespace mlctl::cli {
namespace {

std::string describe_metrics(std::string_view name, const Json& metrics) {
  if (!metrics.is_object() || !metrics["logloss"].is_number()) return "";
  const std::string auc = metrics["auc"].is_number() ? fmt::format("AUC {:.4f}, ", metrics["auc"].get<double>()) : "";
  return fmt::format("  {:<10}{}log loss {:.4f}, on {}\n", name, auc, metrics["logloss"].get<double>(),
                     count_of(metrics["rows"], "row"));
}

}  // namespace

std::string describe_job(const Report& report) {
  const Json& job = report.details;
  if (job.value("pass", 0) == 0) return "";
  std::string out = fmt::format("  {:<10}{}", "pass", job.value("pass", 0));
  if (job.contains("kept_pass")) out += fmt::format("; the model is that of pass {}", job.value("kept_pass", 0));
  out += fmt::format("\n  {:<10}{}, at {} a second", "trained", count_of(job["rows_trained"], "row"),
                     fmt::group_digits(job.value("rows_per_second", uint64_t{0})));
  if (job["rows_repeated"] > 0) out += fmt::format("; up to {} repeated", count_of(job["rows_repeated"], "row"));
  out += "\n";
  if (const Json& tasks = job["tasks"]; job["state"] != "succeeded") {
    out += fmt::format("  {:<10}{} done, {} pending, {} to do, {} failed\n", "tasks", tasks.value("done", 0),
                       tasks.value("pending", 0), tasks.value("todo", 0), tasks.value("failed", 0));
  }
  for (const Json& role : job["state"] == "running" ? job["roles"] : Json::array()) {
    out += fmt::format("  {:<10}pid {}, {}\n", fmt::format("{} {}", role.value("role", ""), role.value("index", 0)),
                       role.value("pid", 0), role.value("state", ""));
  }
  return out + describe_metrics("held out", job.value("holdout", Json())) + describe_metrics("eval", job["eval"]);
}

void add_status(CLI::App& parent, Commands& commands) {
  struct Options {
    Path job_dir;
    Duration wait{};
  };
  const auto options = std::make_shared<Options>();
  CLI::App* app = add_subcommand(parent, "status", "Show how a training job is doing", "mlctl status job --wait 1h");
  add_path(*app, "job-dir", options->job_dir, "The job's folder")->required()->type_name("DIR");
  const CLI::Option* wait =
      add_duration(*app, "--wait", options->wait, "Wait for the job to end, and exit with its code", Zero::Allowed)
          ->default_str("");
  const auto run = [=] {
    return train::job_status(options->job_dir, *wait ? std::optional(options->wait) : std::nullopt);
  };
  commands.push_back({app, run, {View::Kind::Diagnosis, describe_job}});
}

}  // namespace mlctl::cli
