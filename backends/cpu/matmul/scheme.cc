#include "backends/cpu/matmul/scheme.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using Code = ir::WeightFormat::Code;

// Doubled, E2M1's values are whole numbers up to this.
constexpr int kLargestDoubledE2M1 = 12;

Scheme PlainScheme(const Isa& isa, DType left, DType weight) {
  const auto both = [&](DType element, DType sum) {
    return Scheme{.weight = weight, .left = element, .right = element, .sum = sum};
  };
  if (IsFloat(left)) {
    Scheme scheme = both(DType::kF32, DType::kF32);
    if (weight == DType::kBF16) scheme.right = weight;
    if (weight == DType::kBF16 && left == weight && isa.bf16_dot) scheme.left = left;
    return scheme;
  }
  const DType widest = Promote(left, weight);
  const bool mixed = isa.byte_dot == Isa::ByteDot::kMixed;
  const bool in_bytes = mixed || isa.byte_dot == Isa::ByteDot::kSigned;
  Scheme scheme = both(widest == DType::kI8 && !in_bytes ? DType::kI16 : widest, DType::kI32);
  if (widest == DType::kI8 && mixed) scheme.bias = 128;
  return scheme;
}

}  // namespace

Scheme Scheme::For(const Isa& isa, DType left, DType weight, bool quantized) {
  const ir::WeightFormat* format = FindWeightFormat(weight);
  if (!format) return PlainScheme(isa, left, weight);

  Scheme scheme{weight, format, quantized, DType::kF32, DType::kF32, DType::kF32, format->zero};
  if (format->code == Code::kE2M1) {
    scheme.bias = kLargestDoubledE2M1;
    scheme.unit = 0.5;
  }
  // Shifted into an f16, it keeps its exponent but meets a bias that is larger by 8.
  if (format->code == Code::kE4M3) scheme.unit = 256;
  if (!quantized) return scheme;

  const bool wide_codes = format->code == Code::kInt8;
  const bool saturating = isa.byte_dot == Isa::ByteDot::kSaturating;
  const bool in_bytes = isa.byte_dot != Isa::ByteDot::kNone && !(saturating && wide_codes);
  scheme.left = scheme.right = in_bytes ? DType::kI8 : DType::kI16;
  if (wide_codes && isa.byte_dot == Isa::ByteDot::kMixed) scheme.bias = 128;
  scheme.narrow = in_bytes && saturating;
  return scheme;
}

int Scheme::groups_per_block() const { return std::max(1, BlockValues(weight) / ir::kGroupValues); }

std::string Scheme::Name() const { return absl::StrCat(ir::Name(left), ".", ir::Name(weight)); }

}  // namespace tilejit::cpu
