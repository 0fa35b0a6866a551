#pragma once

#include <fmt/format.h>

#include <functional>
#include <string>
#include <string_view>

#include "lib/base/report.hpp"

namespace mlctl {

// Takes what a long-running command announces for scripts, such as {"event":"ready"}.
using EventSink = std::function<void(const Json&)>;

// Names this process in its log lines. Call it before starting threads.
void set_log_name(std::string name);

// One line on standard error, written at once so that processes which share it do not interleave.
// If nobody reads the log, lines are dropped and counted, and the caller goes on.
void log_line(std::string_view text);

template <class... Args>
void log(fmt::format_string<Args...> format, Args&&... args) {
  log_line(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace mlctl
