#include "engine/ranks/local_transport.h"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <utility>

#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

struct PostOffice {
  explicit PostOffice(int ranks) : gone(ranks) {}

  std::mutex mutex;
  std::condition_variable changed;
  // By sender and receiver. Those of one pair stay in the order in which they were sent.
  std::multimap<std::pair<int, int>, std::vector<std::byte>> letters;
  std::vector<bool> gone;
};

class LocalTransport final : public Transport {
 public:
  LocalTransport(std::shared_ptr<PostOffice> office, int rank)
      : office_(std::move(office)), rank_(rank) {}

  ~LocalTransport() override {
    const std::lock_guard lock(office_->mutex);
    office_->gone[rank_] = true;
    office_->changed.notify_all();
  }

  int rank() const override { return rank_; }
  int ranks() const override { return office_->gone.size(); }
  bool shares_memory() const override { return true; }

  absl::Status AllToAll(const Round& round) override {
    const auto deadline = std::chrono::steady_clock::now() + round.timeout;
    Post(round);
    std::unique_lock lock(office_->mutex);
    std::byte* to = round.receive;
    for (int peer = 0; peer < ranks(); to += round.receive_bytes[peer++]) {
      if (round.receive_bytes[peer] == 0) continue;
      const auto has_come = [&] { return office_->letters.contains({peer, rank_}); };
      office_->changed.wait_until(lock, deadline,
                                  [&] { return has_come() || office_->gone[peer]; });
      round.missing[peer] = !has_come();
      if (round.missing[peer]) continue;
      const auto letter = office_->letters.extract(office_->letters.lower_bound({peer, rank_}));
      if (letter.mapped().size() != round.receive_bytes[peer]) {
        return Bug("rank ", peer, " sent a message of another size than was expected");
      }
      std::ranges::copy(letter.mapped(), to);
    }
    return std::ranges::count(round.missing, 1) == 0 ? absl::OkStatus() : Fault("no answer");
  }

 private:
  void Post(const Round& round) {
    const std::byte* from = round.send;
    for (int peer = 0; peer < ranks(); from += round.send_bytes[peer++]) {
      if (round.send_bytes[peer] == 0) continue;
      std::vector<std::byte> letter(from, from + round.send_bytes[peer]);
      const std::lock_guard lock(office_->mutex);
      office_->letters.emplace(std::pair(rank_, peer), std::move(letter));
    }
    office_->changed.notify_all();
  }

  const std::shared_ptr<PostOffice> office_;
  const int rank_;
};

}  // namespace

std::vector<std::unique_ptr<Transport>> MakeLocalTransports(int ranks) {
  const auto office = std::make_shared<PostOffice>(ranks);
  std::vector<std::unique_ptr<Transport>> transports;
  for (int rank = 0; rank < ranks; ++rank) {
    transports.push_back(std::make_unique<LocalTransport>(office, rank));
  }
  return transports;
}

}  // namespace tilejit::engine
