#pragma once

#include <cstdint>

namespace tilejit {

// Evidence that the process can still get some memory, for work that cannot survive a failed
// allocation: LLVM, oneTBB's start, and a new thread's thread-local storage. No other claim is
// granted the same bytes, but nothing keeps the host's own threads from them.
//
// Hold an engine::ForkDelay for the life of a claim, and at most one claim in a thread.
class MemoryClaim {
 public:
  // If only other claims are in the way, waits for them to end. Allocates nothing.
  explicit MemoryClaim(int64_t bytes);
  MemoryClaim(const MemoryClaim&) = delete;
  MemoryClaim& operator=(const MemoryClaim&) = delete;
  ~MemoryClaim();

  bool granted() const { return bytes_ > 0; }

 private:
  int64_t bytes_ = 0;
};

// The address space that malloc may need to give this thread `bytes` in small pieces.
int64_t HeapFootprint(int64_t bytes);

}  // namespace tilejit
