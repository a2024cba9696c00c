#include "ir/formats/weight_format.h"

#include <algorithm>

namespace tilejit::ir {
namespace {

using Code = WeightFormat::Code;
using Scale = WeightFormat::Scale;

constexpr WeightFormat kFormats[] = {
    {DType::kQ8_0, Code::kInt8, Scale::kF16, /*codes_at=*/2},
    {DType::kQ4_0, Code::kUint4, Scale::kF16, /*codes_at=*/2, /*nibble_span=*/16, /*zero=*/8},
    {DType::kQ4_K, Code::kUint4, Scale::kSixBit, /*codes_at=*/16, /*nibble_span=*/32},
    {DType::kMxfp4, Code::kE2M1, Scale::kE8M0, /*codes_at=*/1, /*nibble_span=*/16},
    {DType::kI4, Code::kUint4, Scale::kSeparate, /*codes_at=*/0, /*nibble_span=*/1, /*zero=*/8},
    {DType::kE2M1, Code::kE2M1, Scale::kSeparate, /*codes_at=*/0, /*nibble_span=*/1},
    {DType::kE4M3, Code::kE4M3, Scale::kSeparate},
};

}  // namespace

const WeightFormat* FindWeightFormat(DType dtype) {
  const WeightFormat* format = std::ranges::find(kFormats, dtype, &WeightFormat::dtype);
  return format == std::end(kFormats) ? nullptr : format;
}

}  // namespace tilejit::ir
