#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

#include "ir/formats/number.h"
#include "ir/types/dtype.h"

namespace tilejit::ir {

// Activations are quantized in groups of this many values, to i8 or to an MX format. A quantized
// weight's rows are whole groups too.
inline constexpr int kActivationGroup = 32;
// So many activations may share a scale instead, against a weight whose scales are separate.
constexpr bool IsActivationBlock(int64_t values) {
  return values == kActivationGroup || values == 64 || values == 128;
}
// No fewer values of a row share a scale.
inline constexpr int kLeastScaleGroup = 16;
// A matrix unit that reads MX operands takes their scales in pairs.
inline constexpr int kMxDepth = 2 * kActivationGroup;

// How a quantized type stores a row of weights. Every decoder, the packed order, the random filler
// and the names in each language come from this, so a new type is one row of the table in
// weight_formats.cc.
//
//   value = code * (the product of the scales) - (the product of the minimums, if it has any)
//
// A type with no scales of its own may be given separate scales and zero points, as operands:
//
//   value = (code - zero point) * scale
struct WeightFormat {
  // Decoders take a block at a time, or as many small blocks as make one activation group.
  int unit_values() const { return std::max(block_values, kActivationGroup); }
  int unit_bytes() const { return unit_values() / block_values * block_bytes; }
  bool has_separate_scales() const { return scales.empty(); }
  bool has_integer_codes() const { return code.encoding.is_integer(); }
  // How many consecutive values share all their scales and minimums: 16, or at least 32.
  int GroupValues() const;
  // The least and the greatest integer code, before its unit.
  std::pair<int, int> CodeRange() const;

  // A unit of bytes is cut into words of 4. The bytes that are left over, if any, are those of its
  // first scale, and so make one short word at the start or at the end. No field crosses words.
  struct Word {
    int first_byte;
    int bytes;
  };
  Word WordAt(int byte) const;

  absl::string_view name;
  std::optional<int> gguf_id;
  int block_values;
  int block_bytes;
  Number code;
  std::vector<Number> scales;
  std::vector<Number> minimums;
};

// One for each quantized DType, in that order.
absl::Span<const WeightFormat> WeightFormats();

// `dtype` is quantized, or is i8, which is read as a format when it meets floats.
const WeightFormat& FormatOf(DType dtype);

// The types of separate scales and zero points.
inline bool IsScaleType(DType dtype) {
  return IsFloat(dtype) || dtype == DType::kE8M0 || dtype == DType::kE4M3;
}
inline bool IsZeroPointType(DType dtype) {
  return IsFloat(dtype) || (IsSignedInteger(dtype) && dtype != DType::kI64);
}

// Whether activations, too, can be elements of this type with e8m0 scales.
inline bool IsMxElement(DType dtype) { return dtype == DType::kE4M3 || dtype == DType::kE2M1; }

}  // namespace tilejit::ir
