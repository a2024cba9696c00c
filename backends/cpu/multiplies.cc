#include "backends/cpu/multiplies.h"

#include <algorithm>

namespace tilejit::cpu {
namespace {

using enum ir::DType;

// Of two rows of one size, the earlier wins.
// clang-format off
constexpr Multiply kMultiplies[] = {
    // The intrinsic                    The feature    left   right  sum  M0  N0 K0 accumulates
    {"llvm.x86.avx512bf16.dpbf16ps.512", "+avx512bf16", kBF16, kBF16, kF32, 1, 16, 2},
    {"llvm.x86.avx512.vpdpbusd.512",     "+avx512vnni", kI8,   kU8,   kI32, 1, 16, 4},
    {"llvm.x86.avx512.vpdpwssd.512",     "+avx512vnni", kI16,  kI16,  kI32, 1, 16, 2},
    {"llvm.x86.avx512.pmaddubs.w.512",   "+avx512bw",   kI8,   kU8,   kI16, 1, 32, 2, false},
    {"llvm.x86.avx512.pmaddw.d.512",     "+avx512bw",   kI16,  kI16,  kI32, 1, 16, 2, false},
    {"llvm.x86.avx2.pmadd.ub.sw",        "+avx2",       kI8,   kU8,   kI16, 1, 16, 2, false},
    {"llvm.x86.avx2.pmadd.wd",           "+avx2",       kI16,  kI16,  kI32, 1,  8, 2, false},
    {"llvm.x86.sse2.pmadd.wd",           "+sse2",       kI16,  kI16,  kI32, 1,  4, 2, false},
    {"llvm.aarch64.neon.sdot",           "+dotprod",    kI8,   kI8,   kI32, 1,  4, 4},
    {"",                                 "",            kI16,  kI16,  kI32, 1,  1, 2},
    {"",                                 "",            kI32,  kI32,  kI32, 1,  1, 1},
    {"",                                 "",            kF32,  kF32,  kF32, 1,  1, 1},
};
// clang-format on
static_assert(std::ranges::all_of(kMultiplies, [](const Multiply& row) { return row.m0 == 1; }),
              "the microkernels repeat one left row across a vector");

}  // namespace

const Multiply* FindMultiply(const Isa& isa, ir::DType left, int largest_right) {
  const auto size = [](const Multiply& row) { return row.m0 * row.n0 * row.k0; };
  const Multiply* best = nullptr;
  for (const Multiply& row : kMultiplies) {
    if (row.left != left || !(row.feature.empty() || isa.Has(row.feature))) continue;
    if (!row.intrinsic.empty() && row.n0 * ByteSize(row.sum) != isa.lanes * ByteSize(kI32))
      continue;
    if (row.saturates() && row.k0 * largest_right * Highest(left) > Highest(row.sum)) continue;
    if (!best || size(row) > size(*best)) best = &row;
  }
  return best;
}

}  // namespace tilejit::cpu
