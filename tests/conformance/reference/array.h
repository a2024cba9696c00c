#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"

#include "ir/types/dtype.h"
#include "tests/conformance/reference/number.h"

namespace tilejit::reference {

using Shape = std::vector<int64_t>;
using Row = absl::Span<const Number>;

int64_t Count(absl::Span<const int64_t> shape);

// A dense tensor. Until an op rounds them, floats keep f32's precision whatever their type.
struct Array {
  ir::DType dtype;
  Shape shape;
  std::vector<Number> data;
  bool weak = false;  // A number in the graph's text, which adopts the type of the other operand.
  bool is_softmax = false;  // A batched matmul may round it before it is normalized.

  // Calls `element` with each index in row-major order.
  static Array Generate(ir::DType dtype, const Shape& shape,
                        absl::FunctionRef<Number(const Shape& index)> element);

  bool is_float() const { return FormatOf(dtype).is_float(); }
  int rank() const { return shape.size(); }
  int64_t width() const { return shape.back(); }
  int64_t rows() const { return Count(absl::MakeSpan(shape).first(rank() - 1)); }
  Row row(int64_t index) const { return Row(data).subspan(index * width(), width()); }
  // Broadcasts: the index may have more axes, and any value where the size is 1.
  Number At(const Shape& index) const;
};

Shape WithWidth(Shape shape, int64_t width);
Shape BroadcastShapes(Shape a, Shape b);

// The type of an op on these, as in PyTorch. Nulls are skipped.
ir::DType Promote(const std::vector<const Array*>& operands);
// The type of a float function of `x`.
ir::DType FloatType(const Array& x);

Array Cast(Array x, ir::DType dtype);
// Integers become f32; floats stay as they are.
Array AsFloats(const Array& x);
// Drops the extra precision that a float keeps between ops.
inline Array Rounded(const Array& x) { return Cast(x, x.dtype); }

// Applies `function` to the broadcast elements.
Array Zip(ir::DType dtype, const Array& a, const Array& b,
          absl::FunctionRef<Number(Number, Number)> function);
// Replaces each row by `width` numbers.
Array MapRows(ir::DType dtype, const Array& x, int64_t width,
              absl::FunctionRef<std::vector<Number>(Row)> function);

// The sum of a[i] * b[i] in `dtype`: within bounds for a float, else exact and wrapping.
Number Dot(ir::DType dtype, Row a, Row b);

}  // namespace tilejit::reference
