#include "backends/cpu/isa.h"

#include <algorithm>
#include <vector>

#include "absl/strings/escaping.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/TargetParser/Host.h"

#include "ir/status.h"

namespace tilejit::cpu {
namespace {

// Best first. Each block fills 12 of the 16 vector registers with sums; without a fused
// multiply-add, one more is needed for the product.
constexpr Isa kLevels[] = {
    {"avx2", "x86-64-v3", 8, true, true, 6, 2, 3, 4},
    {"sse2", "x86-64", 4, false, false, 4, 2, 2, 4},
};

bool HostRuns([[maybe_unused]] const Isa& isa) {
#ifdef __x86_64__
  if (isa.name == "sse2") return true;
  // LLVM also asks the system whether it saves the wide registers.
  const llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
  return std::ranges::all_of(
      std::vector{"avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe", "popcnt"},
      [&](const char* feature) { return host.lookup(feature); });
#else
  return false;
#endif
}

}  // namespace

absl::StatusOr<const Isa*> HostIsa(absl::string_view cap) {
  const Isa* first = cap.empty() ? kLevels : std::ranges::find(kLevels, cap, &Isa::name);
  if (first == std::end(kLevels)) {
    return BadInput("there is no instruction set '", absl::CHexEscape(cap), "'; use avx2 or sse2");
  }
  const Isa* best = std::find_if(first, std::end(kLevels), HostRuns);
  if (best != std::end(kLevels)) return best;
  return Refused("the cpu target generates x86-64 code only; on this host, use the eigen target");
}

}  // namespace tilejit::cpu
