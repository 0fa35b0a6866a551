#pragma once

#include "diag/core/address_space.hpp"
#include "lib/base/report.hpp"

namespace mlctl::diag {

// Why a process died, where, and every thread's stack. The report's code is that of what was found.
Report diagnose(const ProcessImage& image, const FileSearch& search);

Report diagnose_core(const Path& core, const FileSearch& search);

}  // namespace mlctl::diag
