#include "frontends/cli/elements.h"

#include <Eigen/Core>
#include <cstring>

#include "ir/formats/weight_format.h"

namespace tilejit::cli {
namespace {

// Calls `body` with a zero of the C++ type that stores `dtype`.
template <typename Body>
auto WithElementType(ir::DType dtype, Body body) {
  switch (dtype) {
    case ir::DType::kBool:
    case ir::DType::kU8:
      return body(uint8_t());
    case ir::DType::kI8:
      return body(int8_t());
    case ir::DType::kI16:
      return body(int16_t());
    case ir::DType::kI32:
      return body(int32_t());
    case ir::DType::kI64:
      return body(int64_t());
    case ir::DType::kF16:
      return body(Eigen::half());
    case ir::DType::kBF16:
      return body(Eigen::bfloat16());
    default:
      return body(float());
  }
}

float DecodeElement(const engine::Tensor& tensor, int64_t index) {
  const ir::WeightFormat& format = FormatOf(tensor.dtype);
  const uint8_t* block =
      static_cast<const uint8_t*>(tensor.data) + index / format.block_values * format.block_bytes;
  const int value = static_cast<int>(index % format.block_values);
  const auto product = [&](const std::vector<ir::Number>& factors) {
    float result = 1;
    for (const ir::Number& factor : factors) result *= factor.Decode(block, value);
    return result;
  };
  return format.code.Decode(block, value) * product(format.scales) -
         (format.minimums.empty() ? 0 : product(format.minimums));
}

}  // namespace

long double LoadElement(const engine::Tensor& tensor, int64_t index) {
  if (IsQuantized(tensor.dtype)) return DecodeElement(tensor, index);
  return WithElementType(tensor.dtype, [&](auto element) {
    const char* from = static_cast<const char*>(tensor.data) + index * sizeof element;
    std::memcpy(static_cast<void*>(&element), from, sizeof element);
    return static_cast<long double>(element);
  });
}

void StoreElement(double value, ir::DType dtype, void* to) {
  WithElementType(dtype, [&](auto element) {
    element = static_cast<decltype(element)>(value);
    std::memcpy(to, &element, sizeof element);
  });
}

}  // namespace tilejit::cli
