#include "frontends/cli/host_tensors.h"

#include <sys/mman.h>
#include <unistd.h>

#include "absl/strings/str_format.h"

#include "frontends/files/stored_tensor.h"
#include "ir/types/dim.h"

namespace tilejit::cli {
namespace {

char* AllocateBytes(int64_t bytes) {
  constexpr int64_t kCacheLine = 64;
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t alignment = bytes < 2 * kHugePage ? kCacheLine : kHugePage;
  const int64_t padded = ir::RoundUp(std::max<int64_t>(bytes, 1), alignment);
  void* memory = std::aligned_alloc(alignment, padded);
  // Faulting in a large weight page by page would take longer than filling it.
  if (memory != nullptr && alignment == kHugePage) madvise(memory, padded, MADV_HUGEPAGE);
  return static_cast<char*>(memory);
}

}  // namespace

absl::StatusOr<HostTensors> HostTensors::Allocate(absl::Span<const engine::TensorType> types) {
  int64_t total = 0;
  for (const auto& [dtype, shape] : types) {
    total = ir::SaturatingAdd(total, files::ByteCount(dtype, shape));
  }
  const absl::Status too_large = absl::ResourceExhaustedError(absl::StrFormat(
      "out of memory: these tensors need %.3g GB; choose smaller sizes", total / 1e9));
  // The system would grant more than it has, and end the process once the memory is touched.
  if (total / sysconf(_SC_PAGESIZE) > sysconf(_SC_PHYS_PAGES)) return too_large;

  HostTensors tensors;
  for (const auto& [dtype, shape] : types) {
    char* memory = AllocateBytes(files::ByteCount(dtype, shape));
    if (memory == nullptr) return too_large;
    tensors.memory_.emplace_back(memory);
    tensors.views_.push_back({dtype, shape, memory});
  }
  return tensors;
}

}  // namespace tilejit::cli
