#pragma once

#include <string>
#include <vector>

#include "lib/base/report.hpp"
#include "lib/base/time.hpp"

namespace mlctl {

std::string signal_name(int signal);

// What a death by this signal means when nothing else is known.
Code code_for_signal(int signal);

// SIGTERM, SIGINT, and SIGHUP unless it is ignored, as under nohup.
std::vector<int> stop_signals();

// PREEMPTED for SIGTERM, and CANCELLED for the others.
Report stopped_by(int signal);

// From now on those signals do not end the process, but make `check_not_stopped` fail.
void catch_stop_signals();
Result<> check_not_stopped();

// The pause in a loop that waits for something. Fails once the process has been asked to stop.
Result<> pause_for(Duration duration);

}  // namespace mlctl
