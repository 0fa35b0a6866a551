#include "diag/core/diagnose.hpp"

#include <xxhash.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "diag/core/core_file.hpp"
#include "diag/core/crash_evidence.hpp"
#include "diag/verdict.hpp"
#include "lib/base/signals.hpp"

namespace mlctl::diag {
namespace {

constexpr size_t kFramesInFingerprint = 3;

// The same for equal crashes, wherever the modules were loaded and, where functions have names, after a rebuild.
std::string fingerprint(Code code, const Crash& crash) {
  std::string text = fmt::format("{} {}", info(code).name, crash.exception ? crash.exception->type : "");
  const auto identify = [](const Frame& frame) {
    return !frame.source.function.empty()
               ? frame.source.function
               : fmt::format("{}+{}", frame.module->name(), frame.raw.address - frame.module->start);
  };
  std::vector<std::string> names;
  for (const Frame& frame : crash.recursion.empty() ? crash.frames : crash.recursion) {
    if (frame.module != nullptr && !frame.is_runtime()) names.push_back(identify(frame));
  }
  if (!crash.recursion.empty()) std::ranges::sort(names);  // The stack may run out anywhere in a turn.
  names.resize(std::min(names.size(), kFramesInFingerprint));
  for (const std::string& name : names) text += " " + name;
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

template <class T, class Convert>
Json or_null(const T& maybe, Convert convert) {
  return maybe ? Json(convert(*maybe)) : Json();
}

Json threads_to_json(const std::vector<Stack>& stacks, bool crashed) {
  Json threads = Json::array();
  for (const Stack& stack : stacks) {
    Json frames = Json::array();
    for (const Frame& frame : stack.frames) frames.push_back(frame.to_json());
    threads.push_back({{"tids", stack.tids}, {"crashed", crashed && threads.empty()}, {"frames", std::move(frames)}});
  }
  return threads;
}

Json missing_modules(const std::vector<Stack>& stacks) {
  std::set<std::string> paths;
  for (const Stack& stack : stacks) {
    for (const Frame& frame : stack.frames) {
      if (frame.module != nullptr && !frame.module->file && !frame.module->mismatched) paths.insert(frame.module->path);
    }
  }
  Json modules = Json::array();
  for (const std::string& path : paths) modules.push_back({{"path", path}});
  return modules;
}

}  // namespace

Report diagnose(const ProcessImage& image, const FileSearch& search) {
  AddressSpace space(image, search);
  const std::vector<Stack> stacks = read_stacks(space);
  const bool crashed = image.signal.number != 0 && image.signal.number != SIGSTOP;
  const Crash crash = crashed ? examine_crash(space, stacks[0].frames) : Crash();
  Report report = crashed ? verdict(crash.findings) : Report{.message = "no crash: this core is of a live process"};

  Json mismatched = Json::array();
  for (const Module* module : space.mismatched_modules()) mismatched.push_back({{"path", module->path}});
  report.details = {
      {"pid", image.pid},
      {"command", image.command},
      {"signal", crashed ? Json(signal_name(crash.signal)) : Json()},
      {"fault_address", or_null(crash.fault_address, [](uint64_t address) { return fmt::format("{:#x}", address); })},
      {"exception", or_null(crash.exception,
                            [](const CxxException& exception) {
                              return Json{{"type", exception.type}, {"what", or_null(exception.what, std::identity())}};
                            })},
      {"abort_message", or_null(crash.abort_message, std::identity())},
      {"culprit", or_null(crash.culprit, std::mem_fn(&Frame::to_json))},
      {"fingerprint", crashed ? Json(fingerprint(report.code, crash)) : Json()},
      {"truncated", image.truncated},
      {"mismatched_modules", mismatched},
      {"missing_modules", missing_modules(stacks)},
      {"threads", threads_to_json(stacks, crashed)}};

  if (!mismatched.empty() || !report.details["missing_modules"].empty()) {
    report.hint = "the answer may be incomplete: give the files that the process ran with, by --exe or --sysroot";
  } else if (image.truncated) {
    report.hint = "the core is cut short, so the answer may be incomplete: check `ulimit -c` and the free disk space";
  }
  return report;
}

Report diagnose_core(const Path& core, const FileSearch& search) {
  const std::unique_ptr<ProcessImage> image = MLCTL_TRY(open_core(core));
  if (!search.executable.empty() && !ElfFile::open(search.executable)) {
    return failure(Code::InputUnreadable, "--exe {} is not a readable 64-bit program", search.executable.string());
  }
  if (std::error_code ignored; !search.sysroot.empty() && !std::filesystem::is_directory(search.sysroot, ignored)) {
    return failure(Code::InputUnreadable, "--sysroot {} is not a folder", search.sysroot.string());
  }
  return diagnose(*image, search);
}

}  // namespace mlctl::diag
