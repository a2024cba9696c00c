#include "backends/cpu/matmul/scheme.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace tilejit::cpu {
namespace {

using ir::DType;

// Bytes are widened to i16 if there is no instruction for them.
const Multiply* IntegerMultiply(const Isa& isa, DType widest, int largest_right) {
  const Multiply* own = FindMultiply(isa, widest, largest_right);
  return own ? own : FindMultiply(isa, DType::kI16);
}

Scheme SchemeOf(DType weight, const Multiply* multiply, DType sum) {
  return {.weight = weight,
          .multiply = multiply,
          .left = multiply->left,
          .right = multiply->left,
          .sum = sum};
}

Scheme FloatScheme(const Isa& isa, DType left, DType weight, Scheme::Storage storage) {
  const ir::WeightFormat* format =
      IsQuantized(weight) || weight == DType::kI8 ? &FormatOf(weight) : nullptr;
  const Multiply* on_pairs = left == DType::kBF16 ? FindMultiply(isa, left) : nullptr;
  if (on_pairs && storage.packed && format && format->has_separate_scales()) {
    Scheme scheme = SchemeOf(weight, on_pairs, DType::kF32);
    scheme.format = format;
    scheme.decodes_pairs = true;
    scheme.group_values = storage.values;
    scheme.has_offsets = storage.has_zeros;
    return scheme;
  }
  const Multiply* own = left == weight ? FindMultiply(isa, left) : nullptr;
  Scheme scheme = SchemeOf(weight, own ? own : FindMultiply(isa, DType::kF32), DType::kF32);
  if (weight == DType::kBF16) scheme.right = weight;
  scheme.format = format;
  return scheme;
}

}  // namespace

Scheme Scheme::For(const Isa& isa, DType left, DType weight, bool quantizes_left, Storage storage) {
  if (!IsFloat(left)) {
    Scheme scheme = SchemeOf(weight, IntegerMultiply(isa, Promote(left, weight), 255), DType::kI32);
    if (scheme.multiply->right == DType::kU8) scheme.bias = 128;
    return scheme;
  }
  if (!quantizes_left) return FloatScheme(isa, left, weight, storage);

  const ir::WeightFormat& format = FormatOf(weight);
  const auto [least, most] = format.CodeRange();
  Scheme scheme = SchemeOf(weight, IntegerMultiply(isa, DType::kI8, most - least), DType::kF32);
  scheme.format = &format;
  scheme.quantizes_left = true;
  scheme.x_block = storage.x_block;
  // Unsigned codes are left as they are stored, which saves a subtraction.
  const bool is_stored_biased = format.code.encoding.kind == ir::Encoding::kUnsigned;
  if (scheme.multiply->right == DType::kU8 || is_stored_biased) scheme.bias = -least;
  scheme.group_values = std::min({format.GroupValues(), storage.values, ir::kActivationGroup});
  scheme.has_offsets = !format.minimums.empty() || storage.has_zeros;
  // Each 16-bit sum takes half of a group. The bias may wrap it, since its correction wraps it
  // back.
  const auto fits = [&](int centre) {
    const int64_t largest = std::max(centre - least, most - centre);
    return largest * Highest(DType::kI8) * scheme.group_values / 2 <= Highest(DType::kI16);
  };
  const int centre = fits(0) ? 0 : (least + most + 1) / 2;
  scheme.narrow = scheme.multiply->saturates() && fits(centre);
  if (scheme.narrow) scheme.centre = centre;
  return scheme;
}

std::string Scheme::Name() const {
  const bool is_usual =
      !(quantizes_left || decodes_pairs) ||
      (group_values == format->GroupValues() && has_offsets == !format->minimums.empty());
  return absl::StrCat(ir::Name(left), ".", ir::Name(weight),
                      quantizes_left && weight == DType::kI8 ? "q" : "",
                      IsFloat(left) && !format && weight == DType::kI8 ? ".plain" : "",
                      is_usual ? "" : absl::StrCat(".by", group_values, has_offsets ? "z" : ""),
                      x_block == ir::kActivationGroup ? "" : absl::StrCat(".x", x_block));
}

}  // namespace tilejit::cpu
