#include "frontends/cli/elements.h"

#include <Eigen/Core>
#include <cstring>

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

}  // namespace

long double LoadElement(const engine::Tensor& tensor, int64_t index) {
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
