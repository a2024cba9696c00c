#pragma once

#include <semaphore.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "engine/compile/background.h"
#include "engine/threads/append_only_list.h"

namespace tilejit::engine {

// Memory for calls whose host lends none. There is one block for each call in flight, and blocks
// are kept, so a warm call neither allocates nor meets fresh pages. A large block is kept only
// while calls keep needing it: it is freed after a call that is the first of its size, and after
// kSweepsToFree sweeps in which no call has used half of it.
class Workspaces {
 public:
  static constexpr size_t kLargeBytes = 64 << 20;
  static constexpr int kLoansPerSweep = 64;
  // A sweep for loans may closely follow one for time, so only three are sure to span a whole wait.
  static constexpr int kSweepsToFree = 3;

  class Block {
   public:
    absl::Span<std::byte> memory() const { return {data_.get(), bytes_}; }

   private:
    friend class Workspaces;
    struct Free {
      void operator()(std::byte* data) const { std::free(data); }
    };

    bool TryTake();
    bool Grow(size_t needed);
    void Empty();

    std::atomic<bool> lent_ = true;
    std::unique_ptr<std::byte, Free> data_;
    size_t bytes_ = 0;
    std::atomic<size_t> touched_ = 0;  // The most that a call has used. Other pages cost nothing.
    std::atomic<int> idle_sweeps_ = 0;
    bool one_off_ = false;     // Whether the memory goes when this loan ends.
    size_t last_one_off_ = 0;  // The size of the last block that was freed as a one-off.
  };

  struct GiveBack {
    void operator()(Block* block) const;
  };
  using Loan = std::unique_ptr<Block, GiveBack>;

  explicit Workspaces(std::chrono::milliseconds sweep_period = std::chrono::seconds(3));
  ~Workspaces();

  // At least `bytes`, with any contents and alignment. With `may_start_thread`, a thread sweeps
  // once a period for as long as a large block is kept, so the block goes even if no call follows.
  absl::StatusOr<Loan> Borrow(int64_t bytes, bool may_start_thread = false);

 private:
  // Returns whether a large block remains.
  bool Sweep();
  void SweepLater();

  AppendOnlyList<Block> blocks_;
  std::atomic<int> loans_to_sweep_ = 0;  // Not positive while no large block is kept.
  const std::chrono::milliseconds sweep_period_;
  std::atomic<int64_t> sweep_queued_in_ = 0;  // The ForkGeneration whose thread has the job.
  sem_t closing_;  // Unlike a condition variable, it needs no lock that a fork could leave held.
  Background sweeper_{"tilejit-sweep"};
};

}  // namespace tilejit::engine
