#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace mlctl {

using namespace std::chrono_literals;

using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using TimePoint = Clock::time_point;

// A clock that stands still while this process is suspended, as by Ctrl-Z, so that the pause is not taken for its
// peers' silence. It must be read more often than `longest_gap`. Not thread-safe.
class AwakeClock {
 public:
  explicit AwakeClock(Duration longest_gap = 1s) : longest_gap_(longest_gap) {}

  TimePoint now() {
    const TimePoint real = Clock::now();
    return awake_ += std::min(real - std::exchange(last_read_, real), longest_gap_);
  }

 private:
  Duration longest_gap_;
  TimePoint last_read_ = Clock::now();
  TimePoint awake_ = last_read_;
};

// "250ms", "1.5s", "1h30m"; a bare number is seconds. From zero up to a year, so that no deadline overflows.
std::optional<Duration> parse_duration(std::string_view text);
std::string format_duration(Duration duration);

inline double to_seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace mlctl
