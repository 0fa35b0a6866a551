#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "lib/base/report.hpp"
#include "lib/base/time.hpp"

namespace mlctl::train {

struct Member {
  uint64_t incarnation = 0;
  int pid = 0;
  std::string address;
  TimePoint last_heard;
  uint32_t index = 0;
  bool alive = true;
};

// Which process holds each index of one role. No I/O, no clock, not thread-safe.
class Roster {
 public:
  struct Change {
    std::optional<Member> joined;
    std::optional<Member> replaced;  // A process that was taken to be alive.
  };

  Roster(std::string role, size_t places) : role_(std::move(role)), places_(places) {}

  // A newcomer that names an index takes it from its holder, who is refused from then on: that is how a restart
  // looks. One that names none gets the lowest that has no living holder, or stays outside until there is one.
  Result<Change> hear_from(const Member& caller, std::optional<uint32_t> wanted_index);

  // These return those who have just been given up.
  std::optional<Member> leave(uint64_t incarnation);
  std::vector<Member> expire(TimePoint heard_before);

  bool is_alive(uint64_t incarnation) const;
  const std::string& role() const { return role_; }
  const std::map<uint32_t, Member>& members() const { return members_; }

 private:
  std::string role_;
  size_t places_;
  std::map<uint32_t, Member> members_;
  std::map<uint64_t, uint32_t> index_of_;
  std::set<uint64_t> evicted_;
};

}  // namespace mlctl::train
