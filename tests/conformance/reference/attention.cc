#include <algorithm>
#include <cmath>
#include <vector>

#include "tests/conformance/reference/ops.h"
#include "tests/conformance/reference/quantized.h"

namespace tilejit::reference {
namespace {

// One call of `attention`, a query at a time.
class AttentionCall {
 public:
  explicit AttentionCall(const Arguments& args)
      : args_(args),
        q_(Rounded(args.Get("q"))),
        k_(Floats(args.Get("k"))),
        v_(Floats(args.Get("v"))),
        mask_(args.Find("mask")) {}

  Array Run() const {
    Shape shape = BroadcastShapes(Leading(q_), BroadcastShapes(Leading(k_), Leading(v_)));
    shape.insert(shape.end(), q_.shape.end() - 3, q_.shape.end());
    Array y{q_.dtype, WithWidth(shape, v_.width())};
    Array::Generate(q_.dtype, WithWidth(shape, 1), [&](const Shape& query) {
      for (Number number : Attend(query)) y.data.push_back(number);
      return Number();
    });
    return y;
  }

 private:
  static Array Floats(const Array& x) { return Rounded(Dequantized(x)); }
  static Shape Leading(const Array& x) { return {x.shape.begin(), x.shape.end() - 3}; }
  static bool IsFinite(Number x) { return std::isfinite(x.lo) && std::isfinite(x.hi); }
  int64_t keys() const { return k_.shape.end()[-2]; }

  // The row of `x` for the query's head.
  Row RowOf(const Array& x, Shape index, int64_t position) const {
    index.end()[-3] /= q_.shape.end()[-3] / x.shape.end()[-3];
    index.end()[-2] = position;
    int64_t row = 0;
    for (int back = x.rank(); back > 1; --back) {
      const int64_t size = x.shape.end()[-back];
      row = row * size + (size == 1 ? 0 : index.end()[-back]);
    }
    return x.row(row);
  }

  bool Sees(const Shape& query, int64_t key) const {
    const int64_t own = query.end()[-2] + keys() - q_.shape.end()[-2];
    const bool windowed = args_.Find("window");
    if ((windowed || args_.Integer("causal")) && key > own) return false;
    if (windowed && own - key >= args_.Integer("window")) return false;
    if (!mask_) return true;
    const Number entry = mask_->At(WithWidth(query, key));
    return mask_->is_float() ? entry.hi != -kInfinity : entry.integer != 0;
  }

  Number Score(const Shape& query, int64_t key) const {
    const Number scale = args_.Find("scale")
                             ? args_.Float("scale")
                             : Loosen(Rsqrt(Number::Float(std::max<int64_t>(q_.width(), 1))), 1);
    Number score = Dot(RowOf(q_, query, query.end()[-2]), RowOf(k_, query, key)) * scale;
    if (args_.Find("softcap")) {
      score = args_.Float("softcap") * Tanh(Loosen(score / args_.Float("softcap"), 2));
    }
    return mask_ && mask_->is_float() ? score + mask_->At(WithWidth(query, key)) : score;
  }

  std::vector<Number> Attend(const Shape& query) const {
    std::vector<Number> scores, result(v_.width(), Number{-0.0, 0.0});
    std::vector<Row> values;
    for (int64_t key = 0; key < keys(); ++key) {
      const Row value = RowOf(v_, query, key);
      if (Sees(query, key)) {
        scores.push_back(Score(query, key));
        values.push_back(value);
      } else if (!std::ranges::all_of(value, IsFinite) ||
                 !std::ranges::all_of(RowOf(k_, query, key), IsFinite)) {
        return std::vector(v_.width(), Number::Unknown());
      }
    }
    if (values.empty()) return result;
    if (const Array* sinks = args_.Find("sinks")) scores.push_back(sinks->data[query.end()[-3]]);
    std::vector<Number> weights = Softmax(scores), column(values.size());
    weights.resize(values.size());
    const bool narrow = q_.dtype == ir::DType::kBF16 && args_.Get("v").dtype == q_.dtype;
    for (Number& weight : weights)
      weight = RoundedEarly(narrow ? q_.dtype : ir::DType::kF32, weight);
    for (int64_t i = 0; i < v_.width(); ++i) {
      std::ranges::transform(values, column.begin(), [i](Row value) { return value[i]; });
      result[i] = Dot(weights, column);
    }
    return result;
  }

  const Arguments& args_;
  const Array q_;
  const Array k_;
  const Array v_;
  const Array* mask_;
};

}  // namespace

Number RoundedEarly(ir::DType dtype, Number weight) {
  if (weight.is_nan() || weight.is_unknown() || weight.hi == 0) return weight;
  const Format format = FormatOf(dtype);
  const double relative = std::ldexp(1, -format.fraction_bits - 1) + 0x1p-22;
  const double subnormal = std::ldexp(1, 1 - format.exponent_bias() - format.fraction_bits);
  return {std::max(weight.lo * (1 - relative) - subnormal, 0.0),
          weight.hi * (1 + relative) + subnormal};
}

Ops AttentionOps() {
  return {{"attention", [](const Arguments& args) { return Values{AttentionCall(args).Run()}; }}};
}

}  // namespace tilejit::reference
