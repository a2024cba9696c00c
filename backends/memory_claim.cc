#include "backends/memory_claim.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdlib>
#include <mutex>

namespace tilejit {
namespace {

// glibc grows the main heap by up to 1 MiB more than is asked for, and the stack grows too.
constexpr int64_t kHeapSlack = 2 << 20;
// Other threads' heaps are cut from mappings of this size. Without one, each allocation takes a
// page.
constexpr int64_t kThreadHeapMapping = 128 << 20;
constexpr int64_t kSmallAllocationsInAPage = 128;

std::mutex claims_mutex;
std::condition_variable claim_ended;
uint64_t claimed_bytes = 0;

// The fields of /proc/self/statm, in bytes. They are zero if it cannot be read.
std::array<uint64_t, 6> ReadStatm() {
  char text[160] = {};
  if (const int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC); file >= 0) {
    [[maybe_unused]] const ssize_t size = read(file, text, sizeof(text) - 1);
    close(file);
  }
  std::array<uint64_t, 6> fields;
  char* rest = text;
  for (uint64_t& field : fields) field = std::strtoull(rest, &rest, 10) * getpagesize();
  return fields;
}

bool FitsResourceLimits(uint64_t bytes) {
  rlimit address_space, data;
  getrlimit(RLIMIT_AS, &address_space);
  getrlimit(RLIMIT_DATA, &data);
  if (address_space.rlim_cur == RLIM_INFINITY && data.rlim_cur == RLIM_INFINITY) return true;
  const auto [size, resident, shared, text, libraries, data_and_stack] = ReadStatm();
  return size + bytes <= address_space.rlim_cur && data_and_stack + bytes <= data.rlim_cur;
}

// Also finds the limits on committed memory and on the number of mappings.
bool CanMap(int64_t bytes) {
  void* const probe = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return probe != MAP_FAILED && munmap(probe, bytes) == 0;
}

}  // namespace

MemoryClaim::MemoryClaim(int64_t bytes) {
  std::unique_lock lock(claims_mutex);
  // The limits come first, so that the probe never takes what another claim is counting on.
  while (!FitsResourceLimits(claimed_bytes + bytes) || !CanMap(bytes)) {
    if (claimed_bytes == 0) return;
    claim_ended.wait(lock);
  }
  claimed_bytes += bytes_ = bytes;
}

MemoryClaim::~MemoryClaim() {
  const std::lock_guard lock(claims_mutex);
  claimed_bytes -= bytes_;
  claim_ended.notify_all();
}

int64_t HeapFootprint(int64_t bytes) {
  if (gettid() == getpid()) return kHeapSlack + bytes;
  return kHeapSlack + bytes + std::min(kThreadHeapMapping, bytes * kSmallAllocationsInAPage);
}

}  // namespace tilejit
