#pragma once

#include <span>

#include "lib/base/report.hpp"

namespace mlctl::diag {

// Picks the cause among the findings of one failure, and gives it the evidence of all.
// A named cause beats a symptom, and a symptom a last resort. Among equals the first wins, so list findings in the
// order in which they happened, or else the most specific first. Being stopped yields to any earlier failure.
Report verdict(std::span<const Report> findings);

}  // namespace mlctl::diag
