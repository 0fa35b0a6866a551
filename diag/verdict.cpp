#include "diag/verdict.hpp"

namespace mlctl::diag {
namespace {

// A launcher stops the other processes when one dies, so these may only be the echo of an earlier failure.
bool is_stop(Code code) { return code == Code::Preempted || code == Code::Cancelled || code == Code::Killed; }

}  // namespace

Report verdict(std::span<const Report> findings) {
  const Report* best = nullptr;
  for (const Report& finding : findings) {
    if (finding.ok()) continue;
    if (best == nullptr || (!is_stop(finding.code) && info(finding.code).rank < info(best->code).rank)) best = &finding;
  }
  if (best == nullptr) return findings.empty() ? Report() : findings.front();
  Report result = *best;
  for (const Report& finding : findings) {
    if (&finding != best)
      result.evidence.insert(result.evidence.end(), finding.evidence.begin(), finding.evidence.end());
  }
  return result;
}

}  // namespace mlctl::diag
