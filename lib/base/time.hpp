#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace mlctl {

using namespace std::chrono_literals;

using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using TimePoint = Clock::time_point;

// "250ms", "1.5s", "1h30m"; a bare number is seconds. From zero up to a year, so that no deadline overflows.
std::optional<Duration> parse_duration(std::string_view text);
std::string format_duration(Duration duration);

inline double to_seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace mlctl
