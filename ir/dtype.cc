#include "ir/dtype.h"

#include <algorithm>
#include <limits>

namespace tilejit::ir {
namespace {

struct DTypeFacts {
  absl::string_view name;
  int bytes;
  int64_t lowest = 0;
  int64_t highest = 0;
};

template <typename T>
constexpr DTypeFacts Integer(absl::string_view name) {
  return {name, sizeof(T), std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};
}

const DTypeFacts& Facts(DType dtype) {
  static constexpr DTypeFacts kFacts[] = {Integer<bool>("bool"),
                                          Integer<uint8_t>("u8"),
                                          Integer<int8_t>("i8"),
                                          Integer<int16_t>("i16"),
                                          Integer<int32_t>("i32"),
                                          Integer<int64_t>("i64"),
                                          {"f16", 2},
                                          {"bf16", 2},
                                          {"f32", 4}};
  static_assert(std::size(kFacts) == std::size(kAllDTypes));
  return kFacts[static_cast<int>(dtype)];
}

}  // namespace

absl::string_view Name(DType dtype) { return Facts(dtype).name; }
int ByteSize(DType dtype) { return Facts(dtype).bytes; }
int64_t Lowest(DType dtype) { return Facts(dtype).lowest; }
int64_t Highest(DType dtype) { return Facts(dtype).highest; }

std::optional<DType> ParseDType(absl::string_view name) {
  for (DType dtype : kAllDTypes) {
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
