#include <functional>
#include <tuple>
#include <utility>
#include <vector>

#include "tests/conformance/reference/ops.h"
#include "tests/conformance/reference/quantized.h"
#include "tests/conformance/reference/small_floats.h"

namespace tilejit::reference {
namespace {

using ir::DType;

Array SwapLastAxes(const Array& x) {
  const auto swapped = [&](Shape sizes) {
    std::swap(sizes[x.rank() - 2], sizes[x.rank() - 1]);
    return sizes;
  };
  return Array::Generate(x.dtype, swapped(x.shape),
                         [&](const Shape& index) { return x.At(swapped(index)); });
}

// A scale or a bias holds a value for each of all the rows or columns, or it repeats.
Number Pick(const Array& array, int64_t position) {
  return array.data[position % array.data.size()];
}

// As Pick, for a column of all the experts' `columns` each. One value may also serve an expert.
Number PickForColumn(const Array& array, int64_t column, int64_t columns, bool grouped) {
  const bool per_expert = grouped && array.rank() > 1 && array.data.size() == array.shape[0];
  return Pick(array, per_expert ? column / columns : column);
}

// Each `group` values become their codes times their scale.
Array QuantizeGroups(Array x, int64_t group) {
  const Shape shape = std::exchange(x.shape, {std::ssize(x.data) / group, group});
  const auto [codes, scales] = Quantize(x);
  x = Zip(DType::kF32, AsFloats(codes), scales, std::multiplies());
  x.shape = shape;
  return x;
}

// The scale or the zero point of each value of a weight.
Array ForEachValue(const Array& given, const Shape& block, const Shape& shape) {
  const Array per_block = Rounded(AsFloats(Dequantized(given)));
  return Array::Generate(DType::kF32, shape, [&](Shape index) {
    index.end()[-2] /= block[0];
    index.end()[-1] /= block[1];
    return per_block.At(index);
  });
}

// The values are (code - zero) * scale. Integer instructions multiply the codes as they are stored,
// so with `quantize_x` the zero points are summed apart.
Decoded WithBlockScales(const Arguments& args, const Array& codes, const Shape& block) {
  const Array scales = ForEachValue(args.Get("w_scale"), block, codes.shape);
  const auto scaled = [&](const Array& a) {
    return Zip(DType::kF32, a, scales, std::multiplies());
  };
  if (!args.Find("w_zero")) return {scaled(codes)};
  const Array zeros = ForEachValue(args.Get("w_zero"), block, codes.shape);
  if (args.Integer("quantize_x")) return {scaled(codes), scaled(zeros)};
  return {scaled(Zip(DType::kF32, codes, zeros, std::minus()))};
}

// Each row of `a`, then that row of `b` times `sign`.
Array Joined(const Array& a, const Array& b, double sign) {
  int64_t row = 0;
  return MapRows(DType::kF32, a, 2 * a.width(), [&](Row first) {
    std::vector<Number> both(first.begin(), first.end());
    for (Number number : b.row(row++)) both.push_back(sign < 0 ? -number : number);
    return both;
  });
}

// Two f32 operands whose matmul is that of `x` with a quantized `w`.
std::pair<Array, Array> DecodedOperands(const Arguments& args, Array x, const Array& quantized) {
  x = Cast(Rounded(AsFloats(x)), DType::kF32);
  if (args.Integer("quantize_x"))
    x = QuantizeGroups(x, args.Find("x_block") ? args.Integer("x_block") : 32);
  if (args.Integer("mx")) x = RoundedToMx(x, quantized.dtype);
  Decoded w = BlockOf(quantized.dtype) ? Decode(quantized) : Decoded{AsFloats(quantized)};
  if (const Shape* block = args.Find<Shape>("block")) w = WithBlockScales(args, w.scaled, *block);
  if (w.offsets) return {Joined(x, x, 1), Joined(w.scaled, *w.offsets, -1)};
  return {x, w.scaled};
}

// `w` is [.., N, K] or [E, N, K].
Results Matmul(const Arguments& args, const Array& given_x, const Array& given_w) {
  const Array* bias = args.Find("bias");
  const Groups* groups = args.Find<Groups>("groups");
  const bool quantized = BlockOf(given_w.dtype) || args.Find<Shape>("block") ||
                         (args.Find("quantize_x") && args.Integer("quantize_x"));
  DType sum_type = quantized ? FloatType(given_x) : Promote({&given_x, &given_w});
  if (sum_type == DType::kI8) sum_type = DType::kI32;
  const Array* x_scale = args.Find("x_scale");
  const Array* w_scale = args.Find<Shape>("block") ? nullptr : args.Find("w_scale");
  const Array* tensor_scale = args.Find("tensor_scale");
  const Array no_bias{x_scale || w_scale || tensor_scale ? DType::kF32 : sum_type};
  const DType dtype = Promote({&no_bias, bias});

  const auto operand = [&](const Array& a) {
    return FormatOf(sum_type).is_float() ? Rounded(AsFloats(a)) : a;
  };
  Array x;
  Array w;
  std::tie(x, w) = quantized ? DecodedOperands(args, given_x, given_w)
                             : std::pair(operand(given_x), operand(given_w));
  // The product of a group's two scales may be subnormal, before it multiplies up to 2^19.
  const double underflow = quantized ? x.width() * 0x1p-135 : 0;
  const int64_t columns = w.shape[w.rank() - 2];
  const bool batched = groups == nullptr && w.rank() > 2;
  if (batched && given_x.is_softmax) {
    for (Number& weight : x.data) weight = RoundedEarly(given_x.dtype, weight);
  }
  const auto as_result = [&](Number number, DType from) {
    return FormatOf(dtype).is_float() ? Cast(number, from, DType::kF32) : number;
  };
  const auto element = [&](int64_t row, int64_t column) {
    const auto of_column = [&](const Array& array) {
      return PickForColumn(array, column, columns, groups != nullptr);
    };
    Number y = as_result(Dot(sum_type, x.row(row), w.row(column)), sum_type);
    if (quantized) y = y + Number{-underflow, underflow};
    if (x_scale) y = y * as_result(Pick(*x_scale, row), x_scale->dtype);
    if (w_scale) y = y * as_result(of_column(*w_scale), w_scale->dtype);
    if (tensor_scale) y = y * as_result(Pick(*tensor_scale, column / columns), tensor_scale->dtype);
    if (bias == nullptr) return y;
    const Number one = Number::Integer(1);
    const Number term = as_result(of_column(*bias), bias->dtype);
    return FormatOf(dtype).is_float() ? y + term : Dot(dtype, {y, term}, {one, one});
  };

  if (batched) {
    // The row of x, and the first column of w, that meet at each place of the batch axes.
    const auto numbered = [](Shape shape, int64_t step) {
      Array numbers{DType::kI64, std::move(shape)};
      for (int64_t i = 0; i < Count(numbers.shape); ++i)
        numbers.data.push_back(Number::Integer(i * step));
      return numbers;
    };
    Shape matrices(w.shape.begin(), w.shape.end() - 2);
    matrices.resize(w.rank() - (x.rank() == 1), 1);
    const Array rows = numbered(WithWidth(x.shape, 1), 1), firsts = numbered(matrices, columns);
    const Shape shape = WithWidth(BroadcastShapes(rows.shape, firsts.shape), columns);
    return Values{Array::Generate(dtype, shape, [&](const Shape& index) {
      return element(rows.At(index).integer, firsts.At(index).integer + index.back());
    })};
  }
  Array y{dtype, WithWidth(x.shape, columns)};
  for (int64_t row = 0; row < x.rows(); ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      if (groups == nullptr) {
        y.data.push_back(element(row, column));
      } else if (!groups->known) {
        y.data.push_back(Number::Unknown());
      } else if (row < groups->expert_of_row.size()) {
        y.data.push_back(element(row, groups->expert_of_row[row] * columns + column));
      } else {
        y.data.push_back(groups->sharded ? Number::Unknown() : Number::Integer(0));
      }
    }
  }
  return Values{y};
}

}  // namespace

Ops MatmulOps() {
  return {
      {"linear", [](const Arguments& args) { return Matmul(args, args.Get("x"), args.Get("w")); }},
      {"matmul",
       [](const Arguments& args) {
         return Matmul(args, args.Get("a"), SwapLastAxes(args.Get("b")));
       }},
  };
}

}  // namespace tilejit::reference
