#include "diag/core/stacks.hpp"
#include "diag/sockets.hpp"
#include "diag/verdict.hpp"
#include "tests/support.hpp"

namespace mlctl::test {

TEST_CASE("the verdict prefers a cause to a symptom, and the earlier of equals") {
  const auto of = [](std::initializer_list<Code> codes) {
    std::vector<Report> findings;
    for (const Code code : codes) findings.push_back({.code = code, .evidence = {{"kind", "value", "source"}}});
    const Report report = diag::verdict(findings);
    CHECK(report.evidence.size() == codes.size());
    return report.code;
  };
  CHECK(of({Code::Aborted, Code::UncaughtException}) == Code::UncaughtException);
  CHECK(of({Code::PeerLost, Code::PortInUse, Code::DiskFull}) == Code::PortInUse);
  CHECK(of({Code::Aborted, Code::Preempted}) == Code::Aborted);
  CHECK(of({Code::Preempted, Code::PeerLost}) == Code::Preempted);
  CHECK(of({Code::Ok, Code::Killed}) == Code::Killed);
}

TEST_CASE("a recursion is folded to one turn") {
  std::vector<diag::RawFrame> frames{{1}, {1}};
  for (int turn = 0; turn < 1000; ++turn) frames.insert(frames.end(), {{2}, {3}, {3}});
  frames.push_back({4});
  const std::vector<diag::Frame> folded = diag::fold_recursion(frames);
  REQUIRE(folded.size() == 6);
  CHECK(folded[1].repeat.times == 0);
  CHECK(folded[4].repeat.length == 3);
  CHECK(folded[4].repeat.times == 1000);
  CHECK(folded[5].raw.address == 4);
}

TEST_CASE("the table in /proc agrees with sock_diag") {
  const Fd listener = must(listen_on(must(Endpoint::parse("127.0.0.2:0"))));
  const std::string address = Endpoint::of_socket(listener.get()).to_string();
  const auto find = [&](const std::vector<diag::SocketEntry>& all) {
    const auto found = std::ranges::find(all, address, [](const auto& entry) { return entry.local.to_string(); });
    REQUIRE(found != all.end());
    CHECK(found->state == "LISTEN");
    CHECK(found->uid == geteuid());
    return found->inode;
  };
  const uint64_t inode = find(diag::list_tcp_sockets());
  CHECK(find(diag::parse_proc_net_tcp(must(read_file("/proc/net/tcp")), AF_INET)) == inode);
  CHECK(diag::find_socket_owners({inode})[inode] == std::set{getpid()});
}

}  // namespace mlctl::test
