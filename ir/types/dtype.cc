#include "ir/types/dtype.h"

#include <algorithm>
#include <limits>

#include "ir/formats/weight_format.h"

namespace tilejit::ir {
namespace {

struct DTypeFacts {
  absl::string_view name;
  int bytes;
  int values = 1;
  int64_t lowest = 0;
  int64_t highest = 0;
};

template <typename T>
constexpr DTypeFacts Integer(absl::string_view name) {
  return {name, sizeof(T), 1, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};
}

constexpr DTypeFacts kFacts[] = {Integer<bool>("bool"),
                                 Integer<uint8_t>("u8"),
                                 Integer<int8_t>("i8"),
                                 Integer<int16_t>("i16"),
                                 Integer<int32_t>("i32"),
                                 Integer<int64_t>("i64"),
                                 {"f16", 2},
                                 {"bf16", 2},
                                 {"f32", 4}};
static_assert(std::size(kFacts) == std::size(kPlainDTypes));

DTypeFacts Facts(DType dtype) {
  if (!IsQuantized(dtype)) return kFacts[static_cast<int>(dtype)];
  const WeightFormat& format = FormatOf(dtype);
  return {format.name, format.block_bytes, format.block_values};
}

}  // namespace

std::vector<DType> QuantizedDTypes() {
  std::vector<DType> dtypes(WeightFormats().size());
  for (size_t i = 0; i < dtypes.size(); ++i) dtypes[i] = static_cast<DType>(std::size(kFacts) + i);
  return dtypes;
}

absl::string_view Name(DType dtype) { return Facts(dtype).name; }
int BlockValues(DType dtype) { return Facts(dtype).values; }
int ByteSize(DType dtype) { return Facts(dtype).bytes; }
int64_t Lowest(DType dtype) { return Facts(dtype).lowest; }
int64_t Highest(DType dtype) { return Facts(dtype).highest; }

std::optional<DType> ParseDType(absl::string_view name) {
  for (DType dtype : kPlainDTypes) {
    if (Name(dtype) == name) return dtype;
  }
  for (DType dtype : QuantizedDTypes()) {
    if (Name(dtype) == name) return dtype;
  }
  return std::nullopt;
}

DType Promote(DType a, DType b) {
  const auto [low, high] = std::minmax(a, b);
  // In these two pairs neither type holds the other.
  if (low == DType::kF16 && high == DType::kBF16) return DType::kF32;
  if (low == DType::kU8 && high == DType::kI8) return DType::kI16;
  return high;
}

}  // namespace tilejit::ir
