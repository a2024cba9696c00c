#include "tests/conformance/reference/array.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>

namespace tilejit::reference {
namespace {

using ir::DType;

// Bools, then integers, then floats.
int Category(DType dtype) { return dtype == DType::kBool ? 0 : 1 + FormatOf(dtype).is_float(); }

DType PromoteTypes(DType a, DType b) {
  if (a == b) return a;
  if (Category(a) != Category(b)) return Category(a) > Category(b) ? a : b;
  if (FormatOf(a).is_float()) return DType::kF32;
  if (FormatOf(a).bits == FormatOf(b).bits) return DType::kI16;  // u8 with i8.
  return FormatOf(a).bits > FormatOf(b).bits ? a : b;
}

}  // namespace

int64_t Count(absl::Span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Array Array::Generate(DType dtype, const Shape& shape,
                      absl::FunctionRef<Number(const Shape&)> element) {
  Array array{dtype, shape, std::vector<Number>(Count(shape))};
  Shape index(shape.size());
  for (Number& number : array.data) {
    number = element(index);
    for (int axis = array.rank() - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) {
      index[axis] = 0;
    }
  }
  return array;
}

Number Array::At(const Shape& index) const {
  int64_t position = 0;
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] != 1) position = position * shape[axis] + index[index.size() - rank() + axis];
  }
  return data.at(position);
}

Shape WithWidth(Shape shape, int64_t width) {
  shape.back() = width;
  return shape;
}

Shape BroadcastShapes(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  std::transform(b.rbegin(), b.rend(), a.rbegin(), a.rbegin(),
                 [](int64_t x, int64_t y) { return x == 1 ? y : x; });
  return a;
}

DType Promote(const std::vector<const Array*>& operands) {
  DType tensors = DType::kBool;
  DType numbers = DType::kBool;
  for (const Array* operand : operands) {
    if (operand == nullptr) continue;
    DType& common = operand->weak ? numbers : tensors;
    common = PromoteTypes(common, operand->dtype);
  }
  if (Category(numbers) <= Category(tensors)) return tensors;
  // A whole number that meets a bool tensor is i32; among numbers alone it keeps all its bits.
  const auto is_tensor = [](const Array* operand) { return operand && !operand->weak; };
  return numbers == DType::kI64 && std::ranges::any_of(operands, is_tensor) ? DType::kI32 : numbers;
}

DType FloatType(const Array& x) { return x.is_float() ? x.dtype : DType::kF32; }

Array Cast(Array x, DType dtype) {
  for (Number& number : x.data) number = Cast(number, x.dtype, dtype);
  return {dtype, std::move(x.shape), std::move(x.data)};
}

Array AsFloats(const Array& x) {
  Array floats = x.is_float() ? x : Cast(x, DType::kF32);
  floats.weak = x.weak;
  return floats;
}

Array Zip(DType dtype, const Array& a, const Array& b,
          absl::FunctionRef<Number(Number, Number)> function) {
  Array result = Array::Generate(dtype, BroadcastShapes(a.shape, b.shape), [&](const Shape& index) {
    return function(a.At(index), b.At(index));
  });
  result.weak = a.weak && b.weak;
  return result;
}

Array MapRows(DType dtype, const Array& x, int64_t width,
              absl::FunctionRef<std::vector<Number>(Row)> function) {
  Array result{dtype, WithWidth(x.shape, width)};
  for (int64_t row = 0; row < x.rows(); ++row) {
    const std::vector<Number> numbers = function(x.row(row));
    result.data.insert(result.data.end(), numbers.begin(), numbers.end());
  }
  return result;
}

Number Dot(DType dtype, Row a, Row b) {
  if (FormatOf(dtype).is_float()) return Dot(a, b);
  uint64_t sum = 0;
  for (int i = 0; i < a.size(); ++i) {
    if (!a[i].is_exact() || !b[i].is_exact()) return Number::Unknown();
    sum += static_cast<uint64_t>(a[i].integer) * b[i].integer;
  }
  return Number::Integer(WrapTo(dtype, sum));
}

}  // namespace tilejit::reference
