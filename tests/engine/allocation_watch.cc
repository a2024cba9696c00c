#include "tests/engine/allocation_watch.h"

#include <cstdlib>
#include <new>

namespace {

thread_local int64_t allocations = 0;
thread_local int64_t limit = INT64_MAX;

}  // namespace

void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  return allocations++ < limit ? std::malloc(bytes) : nullptr;
}
void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace tilejit::test {

AllocationWatch::AllocationWatch(int64_t allowed) {
  allocations = 0;
  limit = allowed;
}

AllocationWatch::~AllocationWatch() { limit = INT64_MAX; }

int64_t AllocationWatch::count() const { return allocations; }

}  // namespace tilejit::test
