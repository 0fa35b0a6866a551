#include "diag/core/stacks.hpp"

#include <algorithm>
#include <map>

#include "lib/base/text.hpp"

namespace mlctl::diag {
namespace {

constexpr size_t kLongestCycle = 32;
constexpr size_t kFewestTurns = 4;
constexpr size_t kMostFramesKept = 4096;  // Of a recursion so irregular that it does not fold.

// The cycle at the front of `frames` that covers the most of them.
Repeat find_cycle(std::span<const RawFrame> frames) {
  Repeat best;
  for (size_t length = 1; length <= std::min(kLongestCycle, frames.size() / kFewestTurns); ++length) {
    const auto differs =
        std::ranges::mismatch(frames.subspan(length), frames, {}, &RawFrame::address, &RawFrame::address).in2;
    const size_t times = 1 + ((differs - frames.begin()) / length);
    if (times >= kFewestTurns && times * length > best.times * best.length) best = {length, times};
  }
  return best;
}

using Locations = std::map<const Module*, std::map<uint64_t, std::vector<SourceLocation>>>;

Locations locate_all(AddressSpace& space, std::vector<Stack>& stacks) {
  Locations locations;
  for (Stack& stack : stacks) {
    for (Frame& frame : stack.frames) {
      frame.module = space.module_at(frame.raw.instruction());
      if (frame.module == nullptr || !frame.module->file) continue;
      locations[frame.module].try_emplace(frame.raw.instruction() - frame.module->bias);
    }
  }
  for (auto& [module, addresses] : locations) module->file->locate(addresses);
  return locations;
}

std::vector<Frame> with_names(const std::vector<Frame>& frames, const Locations& locations) {
  std::vector<Frame> named;
  std::vector<size_t> first_named;  // For each frame given.
  for (const Frame& frame : frames) {
    first_named.push_back(named.size());
    if (const auto known = locations.find(frame.module); known != locations.end()) {
      for (const SourceLocation& source : known->second.at(frame.raw.instruction() - frame.module->bias)) {
        named.push_back({frame.raw, {}, frame.module, source, true});
      }
    } else {
      named.push_back({frame.raw, {}, frame.module});
    }
    named.back().inlined = false;
    if (frame.repeat.times > 0) {
      named.back().repeat = {named.size() - first_named[first_named.size() - frame.repeat.length], frame.repeat.times};
    }
  }
  return named;
}

}  // namespace

bool Frame::is_runtime() const {
  if (module != nullptr && module->is_runtime()) return true;
  if (source.file.contains("/include/c++/") || (source.file.contains("/include/") && source.file.contains("/bits/")))
    return true;
  const std::string name = short_name(source.function);
  const auto prefixes =
      std::to_array<std::string_view>({"std::", "__gnu_cxx::", "__cxxabiv1::", "__cxa_", "_Unwind_", "__gxx_",
                                       "operator new", "operator delete", "__pthread_", "__libc_", "__assert",
                                       "__stack_chk", "__fortify", "__chk_", "__mem", "__str", "_int_", "malloc_"});
  const auto names = std::to_array<std::string_view>({"abort", "raise", "pthread_kill", "malloc", "realloc", "free"});
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return name.starts_with(prefix); }) ||
         std::ranges::contains(names, name);
}

Json Frame::to_json() const {
  constexpr std::array kTrustNames{"context", "cfi", "guess"};
  Json json = {{"function", source.function.empty() ? Json() : Json(source.function)},
               {"module", module != nullptr ? Json(module->path) : Json()},
               {"file", source.file.empty() ? Json() : Json(source.file)},
               {"line", source.line == 0 ? Json() : Json(source.line)},
               {"trust", kTrustNames[std::to_underlying(raw.trust)]},
               {"address", fmt::format("{:#x}", raw.address)},
               {"offset", module != nullptr ? Json(fmt::format("{:#x}", raw.address - module->start)) : Json()},
               {"inlined", inlined}};
  if (repeat.times > 0) json["repeat"] = {{"frames", repeat.length}, {"times", repeat.times}};
  return json;
}

std::vector<Frame> fold_recursion(std::span<const RawFrame> frames) {
  std::vector<Frame> folded;
  while (!frames.empty() && folded.size() < kMostFramesKept) {
    const Repeat cycle = find_cycle(frames);
    for (const RawFrame& frame : frames.first(std::max<size_t>(cycle.length, 1))) folded.push_back({frame});
    folded.back().repeat = cycle;
    frames = frames.subspan(std::max<size_t>(cycle.length * cycle.times, 1));
  }
  return folded;
}

std::vector<Stack> read_stacks(AddressSpace& space) {
  Unwinder unwinder(space);
  std::vector<Stack> stacks;
  std::map<std::vector<uint64_t>, size_t> stack_with;
  for (const ThreadState& thread : space.image().threads) {
    const std::vector<RawFrame> frames = unwinder.unwind(thread);
    std::vector<uint64_t> addresses;
    if (!stacks.empty() || space.image().signal.number == 0) {
      std::ranges::transform(frames, std::back_inserter(addresses), &RawFrame::address);
    }
    const auto [entry, is_new] = stack_with.try_emplace(std::move(addresses), stacks.size());
    if (is_new) stacks.push_back({.frames = fold_recursion(frames)});
    stacks[entry->second].tids.push_back(thread.tid);
  }
  const Locations locations = locate_all(space, stacks);
  for (Stack& stack : stacks) stack.frames = with_names(stack.frames, locations);
  return stacks;
}

}  // namespace mlctl::diag
