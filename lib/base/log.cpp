#include "lib/base/log.hpp"

#include <absl/time/clock.h>
#include <absl/time/time.h>
#include <unistd.h>

#include "lib/base/files.hpp"
#include "lib/base/text.hpp"

namespace mlctl {
namespace {

std::string log_name;

}  // namespace

void set_log_name(std::string name) { log_name = std::move(name) + ": "; }

void log_line(std::string_view text) {
  const std::string time = absl::FormatTime("%H:%M:%S", absl::Now(), absl::LocalTimeZone());
  write_unchecked(STDERR_FILENO, fmt::format("{} {}{}\n", time, log_name, printable(text)));
}

}  // namespace mlctl
