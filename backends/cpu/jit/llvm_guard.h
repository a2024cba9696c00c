#pragma once

#include <cstdint>
#include <exception>
#include <new>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

#include "backends/memory_claim.h"

namespace tilejit::cpu {

// Returns work(), a Status or a StatusOr, unless the `heap_bytes` that it may need are not there.
// LLVM is built without exceptions: a failed allocation either aborts, or unwinds past half-made
// objects and corrupts the heap. So every entry into LLVM goes through here.
template <typename Work>
auto EnterLlvm(int64_t heap_bytes, Work work) -> decltype(work()) {
  const int64_t bytes = HeapFootprint(heap_bytes);
  const MemoryClaim claim(bytes);
  if (!claim.granted()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("out of memory: compiling or loading CPU code may take ", (bytes >> 20) + 1,
                     " MiB; free some memory, or prepare the call while there is more"));
  }
  try {
    return work();
  } catch (const std::bad_alloc&) {
    std::terminate();  // Another thread took the memory, and the heap can no longer be trusted.
  }
}

}  // namespace tilejit::cpu
