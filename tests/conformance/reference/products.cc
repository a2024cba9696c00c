#include <utility>

#include "tests/conformance/reference/ops.h"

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

// `w` is [N, K] or [E, N, K].
Results Product(const Arguments& args, const Array& given_x, const Array& given_w) {
  const Array* bias = args.Find("bias");
  const Groups* groups = args.Find<Groups>("groups");
  DType sum_type = Promote({&given_x, &given_w});
  if (sum_type == DType::kI8) sum_type = DType::kI32;
  const bool scaled = args.Find("x_scale") || args.Find("w_scale");
  const Array no_bias{scaled ? DType::kF32 : sum_type};
  const DType dtype = Promote({&no_bias, bias});

  const auto operand = [&](const Array& a) {
    return FormatOf(sum_type).is_float() ? Rounded(AsFloats(a)) : a;
  };
  const Array x = operand(given_x);
  const Array w = operand(given_w);
  const int64_t columns = w.shape[w.rank() - 2];
  const auto as_result = [&](Number number, DType from) {
    return FormatOf(dtype).is_float() ? Cast(number, from, DType::kF32) : number;
  };
  const auto element = [&](int64_t row, int64_t column) {
    Number y = as_result(Dot(sum_type, x.row(row), w.row(column)), sum_type);
    for (const auto& [name, position] : {std::pair("x_scale", row), std::pair("w_scale", column)}) {
      if (const Array* scale = args.Find(name))
        y = y * as_result(Pick(*scale, position), scale->dtype);
    }
    if (bias == nullptr) return y;
    const Number one = Number::Integer(1);
    const Number term = as_result(Pick(*bias, column), bias->dtype);
    return FormatOf(dtype).is_float() ? y + term : Dot(dtype, {y, term}, {one, one});
  };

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
        y.data.push_back(Number::Integer(0));
      }
    }
  }
  return Values{y};
}

}  // namespace

Ops ProductOps() {
  return {
      {"linear", [](const Arguments& args) { return Product(args, args.Get("x"), args.Get("w")); }},
      {"matmul",
       [](const Arguments& args) {
         return Product(args, args.Get("a"), SwapLastAxes(args.Get("b")));
       }},
  };
}

}  // namespace tilejit::reference
