#pragma once

#include <cstdint>

namespace tilejit::test {

// Counts this thread's uses of operator new while it lives, in shared libraries too.
class AllocationWatch {
 public:
  // After `allowed` allocations, every further one throws std::bad_alloc.
  explicit AllocationWatch(int64_t allowed = INT64_MAX);
  ~AllocationWatch();

  int64_t count() const;
};

}  // namespace tilejit::test
