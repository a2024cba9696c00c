#include "backends/cpu/isa.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/TargetParser/Host.h"

#ifdef __aarch64__
#include <sys/auxv.h>
#endif

#include "absl/algorithm/container.h"

#include "ir/support/status.h"

namespace tilejit::cpu {
namespace {

#define TILEJIT_AVX2 "+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt,+movbe,+popcnt"
// Without the last, LLVM would cut 512-bit vectors in two.
#define TILEJIT_AVX512 TILEJIT_AVX2 ",+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl,+evex512"

constexpr auto kX86 = Isa::Family::kX86;
constexpr auto kArm = Isa::Family::kArm;

// A block of sums fills three quarters of the registers at most, and a panel is at most 128 bytes
// wide: wider ones overflow the second-level cache at the usual depths.
// clang-format off
constexpr Isa kLevels[] = {
    {"avx512-bf16", {kX86, "x86-64-v4", TILEJIT_AVX512 ",+avx512vnni,+avx512bf16"},
                                                             16, 32, 8, 2},
    {"avx512-vnni", {kX86, "x86-64-v4", TILEJIT_AVX512 ",+avx512vnni"},
                                                             16, 32, 8, 2},
    {"avx512",      {kX86, "x86-64-v4", TILEJIT_AVX512},     16, 32, 8, 2},
    {"avx2",        {kX86, "x86-64-v3", TILEJIT_AVX2},        8, 16, 6, 2},
    {"sse2",        {kX86, "x86-64", "+sse2", false, false},  4, 16, 4, 2},
    {"neon-dot",    {kArm, "generic", "+neon,+dotprod"},      4, 32, 6, 4},
    {"neon",        {kArm, "generic", "+neon"},               4, 32, 6, 4},
};
// clang-format on

bool HostRuns([[maybe_unused]] const Isa& isa) {
#if defined(__x86_64__)
  // LLVM also asks the system whether it saves the wide registers.
  const llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
  for (absl::string_view feature : absl::StrSplit(isa.machine.features, ',')) {
    if (!host.lookup({feature.data() + 1, feature.size() - 1})) return false;
  }
  return true;
#elif defined(__aarch64__)
  // LLVM 19 does not report the dot product.
  return isa.machine.family == kArm &&
         (!isa.Has("+dotprod") || (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0);
#else
  return false;
#endif
}

}  // namespace

bool Isa::Has(absl::string_view feature) const {
  return absl::c_linear_search(absl::StrSplit(FindIsa(name)->machine.features, ','), feature);
}

absl::Span<const Isa> AllIsas() { return kLevels; }

const Isa* FindIsa(absl::string_view name) {
  const Isa* isa = std::ranges::find(kLevels, name, &Isa::name);
  return isa == std::end(kLevels) ? nullptr : isa;
}

absl::StatusOr<Isa> HostIsa(absl::string_view cap) {
  absl::string_view name = cap;
  const bool emulated = absl::ConsumeSuffix(&name, "-emulated");
  const Isa* named = cap.empty() ? kLevels : FindIsa(name);
  if (!named) {
    const auto print = [](std::string* text, const Isa& isa) { absl::StrAppend(text, isa.name); };
    return BadInput("there is no instruction set '", absl::CHexEscape(cap), "'; use one of ",
                    absl::StrJoin(kLevels, ", ", print));
  }
  const Isa* best = std::find_if(emulated ? kLevels : named, std::end(kLevels), HostRuns);
  if (best == std::end(kLevels)) {
    return Refused("this host runs no code that the cpu target makes", cap.empty() ? "" : " for ",
                   cap, "; name none, or use the eigen target");
  }
  if (!emulated) return *best;
  Isa level = *named;
  level.machine = best->machine;
  level.emulated = true;
  return level;
}

}  // namespace tilejit::cpu
