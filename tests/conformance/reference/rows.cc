#include <algorithm>
#include <numeric>

#include "ir/support/status.h"
#include "tests/conformance/reference/ops.h"

namespace tilejit::reference {
namespace {

using ir::DType;
using Numbers = std::vector<Number>;

// Room for the ways to write one formula, such as x * (1 / sum) for x / sum.
constexpr double kRegroupingUlps = 4;

template <typename Function>
Numbers Each(Row row, Function function) {
  Numbers results(row.size());
  for (size_t i = 0; i < row.size(); ++i) results[i] = function(row[i]);
  return results;
}

Number Mean(Row row) { return Loosen(Sum(row) / Number::Float(row.size()), row.size() > 1); }

Number FloatMax(Row row) {
  return std::accumulate(row.begin(), row.end(), Number::Float(-kInfinity), Max);
}

Results Reduce(DType dtype, const Array& x, absl::FunctionRef<Number(Row)> function) {
  return Values{MapRows(dtype, x, 1, [&](Row row) { return Numbers{function(row)}; })};
}

Results RowSum(const Arguments& args) {
  const Array& x = args.Get("x");
  if (x.is_float()) return Reduce(x.dtype, x, Sum);
  const DType dtype = x.dtype == DType::kI64 ? DType::kI64 : DType::kI32;
  const Numbers ones(x.width(), Number::Integer(1));
  return Reduce(dtype, x, [&](Row row) { return Dot(dtype, row, ones); });
}

Results RowExtreme(const Array& x, bool highest) {
  if (x.is_float()) {
    return Reduce(x.dtype, x, [&](Row row) {
      return highest ? FloatMax(row) : -FloatMax(Each(row, [](Number v) { return -v; }));
    });
  }
  const Number of_none =
      x.dtype == DType::kBool
          ? Number::Integer(!highest)
          : Cast(Number::Float(highest ? -kInfinity : kInfinity), DType::kF32, x.dtype);
  return Reduce(x.dtype, x, [&](Row row) {
    Number best = of_none;
    for (Number v : row) {
      if (!v.is_exact()) return Number::Unknown();
      if (highest ? v.integer > best.integer : v.integer < best.integer) best = v;
    }
    return best;
  });
}

absl::StatusOr<Array> TopIds(const Array& x, int64_t k) {
  if (k > x.width()) return BadInput("the row is shorter than k");
  return MapRows(DType::kI32, x, k, [&](Row row) { return BestPositions(row, k); });
}

Results TopK(const Arguments& args) {
  const Array& x = args.Get("x");
  const int64_t k = args.Integer("k");
  TJ_ASSIGN_OR_RETURN(Array ids, TopIds(x, k));
  return Values{MapRows(x.dtype, x, k, [&](Row row) { return BestValues(row, k); }), ids};
}

Results Sort(const Arguments& args) {
  const Array& x = args.Get("x");
  const bool descending = args.Integer("descending");
  const auto values = [&](Row row) {
    Numbers sorted = BestValues(row, row.size());
    if (!descending) std::ranges::reverse(sorted);
    return sorted;
  };
  return Values{MapRows(x.dtype, x, x.width(), values),
                MapRows(DType::kI32, x, x.width(),
                        [&](Row row) { return BestPositions(row, row.size(), descending); })};
}

// In any order, a sum of n terms is rounded n - 1 times, each time by 2^-24 of a partial sum.
Numbers FloatRunningSums(Row row) {
  Numbers sums;
  Number exact;
  double magnitude = 0;
  for (Number term : row) {
    exact = {exact.lo + term.lo, exact.hi + term.hi};
    magnitude += std::max(-term.lo, term.hi);
    const double error = magnitude * std::expm1(sums.size() * 0x1p-24);
    const bool is_plain = magnitude + error < std::numeric_limits<float>::max();
    sums.push_back(is_plain ? Loosen({exact.lo - error, exact.hi + error}, 0)
                   : term.is_nan() || (!sums.empty() && sums.back().is_nan())
                       ? Number::Float(kNaN)
                       : Sum(row.first(sums.size() + 1)));
  }
  return sums;
}

Results RunningSums(const Arguments& args) {
  const Array& x = args.Get("x");
  if (x.is_float()) return Values{MapRows(x.dtype, x, x.width(), FloatRunningSums)};
  const DType dtype = x.dtype == DType::kI64 ? DType::kI64 : DType::kI32;
  return Values{MapRows(dtype, x, x.width(), [&](Row row) {
    uint64_t sum = 0;
    bool known = true;
    return Each(row, [&](Number term) {
      known = known && term.is_exact();
      return known ? Number::Integer(WrapTo(dtype, sum += term.integer)) : Number::Unknown();
    });
  })};
}

Numbers MinusMax(Row row) {
  const Number max = FloatMax(row);
  return Each(row, [&](Number x) { return x - max; });
}

Numbers LogSoftmax(Row row) {
  const Numbers shifted = MinusMax(row);
  const Number log_sum = Log(Loosen(Sum(Each(shifted, Exp)), kRegroupingUlps));
  return Each(shifted, [&](Number x) { return x - log_sum; });
}

Ops::mapped_type OnFloatRows(Numbers (*function)(Row)) {
  return [=](const Arguments& args) {
    const Array x = AsFloats(args.Get("x"));
    return Values{MapRows(x.dtype, x, x.width(), function)};
  };
}

Results Normalize(const Arguments& args, bool centered) {
  const Array x = AsFloats(args.Get("x"));
  const Array* gamma = args.Find("gamma");
  const Array* beta = args.Find("beta");
  DType dtype = Promote({args.Find("x"), gamma, beta});
  if (!FormatOf(dtype).is_float()) dtype = DType::kF32;
  Array y = MapRows(dtype, x, x.width(), [&](Row row) {
    const Number mean = centered ? Mean(row) : Number::Float(0);
    const Numbers spread = Each(row, [&](Number v) { return v - mean; });
    const Number variance = Mean(Each(spread, [](Number v) { return Abs(v) * Abs(v); }));
    const Number factor = Rsqrt(variance + args.Float("eps"));
    return Each(spread, [&](Number v) { return Loosen(v * factor, kRegroupingUlps); });
  });
  if (gamma) y = Zip(dtype, y, AsFloats(*gamma), std::multiplies());
  if (beta) y = Zip(dtype, y, AsFloats(*beta), std::plus());
  return Values{y};
}

Results QuantizeRows(const Arguments& args) {
  const auto [codes, scales] = Quantize(args.Get("x"));
  return Values{codes, scales};
}

// Whether `a` ranks ahead of `b`, leaving ties aside. NaN comes first.
bool Outranks(double a, double b) { return a > b || (std::isnan(a) && !std::isnan(b)); }

bool AnyUnknown(Row row) { return std::ranges::any_of(row, &Number::is_unknown); }

}  // namespace

std::pair<Array, Array> Quantize(const Array& given) {
  const Array x = AsFloats(given);
  const Array scales = MapRows(DType::kF32, x, 1, [](Row row) {
    return Numbers{Max(FloatMax(Each(row, Abs)), Number::Float(0)) / Number::Float(127)};
  });
  const Array codes = Zip(DType::kI8, x, scales, [](Number v, Number scale) {
    return scale.hi == 0 ? Number::Integer(0) : Cast(Round(v / scale), DType::kF32, DType::kI8);
  });
  return {codes, scales};
}

Numbers Softmax(Row row) {
  const Numbers powers = Each(MinusMax(row), Exp);
  const Number sum = Sum(powers);
  return Each(powers, [&](Number power) { return Loosen(power / sum, kRegroupingUlps); });
}

Numbers BestPositions(Row row, int64_t k, bool descending) {
  std::vector<int> order(row.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) {
    return descending ? Outranks(row[a].lo, row[b].lo) : Outranks(row[b].lo, row[a].lo);
  });
  const bool all_exact = std::ranges::all_of(row, &Number::is_exact);
  const bool hopeless = AnyUnknown(row);
  Numbers positions;
  for (int position : absl::MakeSpan(order).first(k)) {
    const Number& score = row[position];
    const bool close_call = !all_exact && std::ranges::any_of(row, [&](const Number& other) {
      const bool overlap = other.lo <= score.hi && score.lo <= other.hi;
      return &other != &score && overlap && !(other.is_exact() && score.is_exact());
    });
    positions.push_back(hopeless || close_call ? Number{0, row.size() - 1.0}
                                               : Number::Integer(position));
  }
  return positions;
}

// The i-th best lies between the i-th best lower bound and the i-th best upper bound.
Numbers BestValues(Row row, int64_t k) {
  if (AnyUnknown(row)) return Numbers(k, Number::Unknown());
  Numbers by_lo(row.begin(), row.end());
  Numbers by_hi = by_lo;
  std::ranges::sort(by_lo, Outranks, &Number::lo);
  std::ranges::sort(by_hi, Outranks, &Number::hi);
  by_lo.resize(k);
  for (int i = 0; i < k; ++i) by_lo[i].hi = by_hi[i].hi;
  return by_lo;
}

Ops RowOps() {
  return {
      {"row_sum", RowSum},
      {"row_mean",
       [](const Arguments& args) {
         return Reduce(FloatType(args.Get("x")), AsFloats(args.Get("x")), Mean);
       }},
      {"row_max", [](const Arguments& args) { return RowExtreme(args.Get("x"), true); }},
      {"row_min", [](const Arguments& args) { return RowExtreme(args.Get("x"), false); }},
      {"row_argmax",
       [](const Arguments& args) -> Results {
         TJ_ASSIGN_OR_RETURN(Array ids, TopIds(args.Get("x"), 1));
         return Values{ids};
       }},
      {"topk", TopK},
      {"sort", Sort},
      {"cumsum", RunningSums},
      {"softmax",
       [](const Arguments& args) {
         Results results = OnFloatRows(Softmax)(args);
         std::get<Array>(results->front()).is_softmax = true;
         return results;
       }},
      {"log_softmax", OnFloatRows(LogSoftmax)},
      {"rms_norm", [](const Arguments& args) { return Normalize(args, false); }},
      {"layer_norm", [](const Arguments& args) { return Normalize(args, true); }},
      {"quantize", QuantizeRows},
  };
}

}  // namespace tilejit::reference
