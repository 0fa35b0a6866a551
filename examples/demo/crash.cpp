// A program with a bug, for `./dev demo`: one of its threads throws an exception that nothing catches.
#include <map>
#include <stdexcept>
#include <string>
#include <thread>

namespace {

std::string address_of(const std::map<std::string, std::string>& cluster, const std::string& task) {
  const auto found = cluster.find(task);
  if (found == cluster.end()) throw std::logic_error("the cluster has no task " + task);
  return found->second;
}

}  // namespace

int main() {
  std::thread([] { address_of({{"worker:0", "127.0.0.1:2222"}}, "ps:0"); }).join();
}
