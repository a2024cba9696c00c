#include "engine/exec/workspace.h"

#include <algorithm>
#include <ctime>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

#include "backends/memory_claim.h"

namespace tilejit::engine {

bool Workspaces::Block::TryTake() {
  return !lent_.load(std::memory_order_relaxed) && !lent_.exchange(true, std::memory_order_acquire);
}

// Doubling keeps a rising token count from allocating at each step.
bool Workspaces::Block::Grow(size_t needed) {
  const size_t doubled = std::max(needed, 2 * bytes_);
  one_off_ = needed > kLargeBytes && needed / 2 > std::max(touched_.load(), last_one_off_);
  Empty();
  for (size_t size : {doubled, needed}) {
    // The claim keeps this from taking what another thread's compile is counting on.
    const ForkDelay delay;
    const MemoryClaim claim(size);
    if (claim.granted()) data_.reset(static_cast<std::byte*>(std::malloc(size)));
    if (data_ != nullptr) {
      bytes_ = size;
      return true;
    }
  }
  return one_off_ = false;
}

void Workspaces::Block::Empty() {
  data_.reset();
  touched_ = bytes_ = 0;
}

void Workspaces::GiveBack::operator()(Block* block) const {
  if (block->one_off_) {
    block->one_off_ = false;
    block->last_one_off_ = block->touched_;
    block->Empty();
  }
  block->lent_.store(false, std::memory_order_release);
}

Workspaces::Workspaces(std::chrono::milliseconds sweep_period) : sweep_period_(sweep_period) {
  sem_init(&closing_, 0, 0);
}

Workspaces::~Workspaces() { sem_post(&closing_); }

absl::StatusOr<Workspaces::Loan> Workspaces::Borrow(int64_t bytes, bool may_start_thread) {
  if (loans_to_sweep_.load(std::memory_order_relaxed) > 0 && --loans_to_sweep_ == 0) Sweep();
  Block* idle = blocks_.Find([](Block& block) { return block.TryTake(); });
  Loan block(idle ? idle : &blocks_.Add());
  if (block->bytes_ < bytes && !block->Grow(bytes)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("out of memory: the call needs a workspace of ", bytes,
                     " bytes; split it into smaller calls"));
  }
  const size_t touched = std::max<size_t>(block->touched_.load(std::memory_order_relaxed), bytes);
  block->touched_.store(touched, std::memory_order_relaxed);
  if (touched <= kLargeBytes || block->one_off_) return block;

  if (bytes >= touched / 2) block->idle_sweeps_ = 0;
  if (loans_to_sweep_ <= 0) loans_to_sweep_ = kLoansPerSweep;
  if (may_start_thread) SweepLater();
  return block;
}

bool Workspaces::Sweep() {
  bool large_remains = false;
  blocks_.ForEach([&](Block& block) {
    if (block.touched_ <= kLargeBytes) return;
    // A long call is not idle time.
    if (block.lent_ || ++block.idle_sweeps_ < kSweepsToFree || !block.TryTake()) {
      large_remains = true;
      return;
    }
    block.Empty();
    block.last_one_off_ = 0;
    GiveBack()(&block);
  });
  if (large_remains) loans_to_sweep_ = kLoansPerSweep;
  return large_remains;
}

void Workspaces::SweepLater() {
  if (sweep_queued_in_.exchange(ForkGeneration()) == ForkGeneration()) return;
  const auto job = [this] {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    const timespec deadline =
        absl::ToTimespec(absl::DurationFromTimespec(now) + absl::FromChrono(sweep_period_));
    if (sem_clockwait(&closing_, CLOCK_MONOTONIC, &deadline) == 0) return;
    sweep_queued_in_ = 0;
    if (Sweep()) SweepLater();
  };
  // With no thread to be had, later calls still sweep.
  if (!sweeper_.Submit(job)) sweep_queued_in_ = 0;
}

}  // namespace tilejit::engine
