#include "tests/conformance/harness/random_graph.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"

namespace tilejit::conformance {
namespace {

using absl::StrCat;
using absl::Substitute;
using reference::Count;
using reference::Shape;
using reference::WithWidth;

// Keeps the reference quick.
constexpr int64_t kMaxElements = 12000;

struct Value {
  std::string name;
  Shape shape;
  bool is_float = true;  // Otherwise a signed integer of up to 32 bits.
  bool used = false;
  bool is_sorted = false;  // Made from the rows of a dispatch, so it may not meet older values.

  int64_t width() const { return shape.back(); }
  int64_t rows() const { return Count(WithWidth(shape, 1)); }
};

// Whether a tensor of shape `from` broadcasts to exactly `to`.
bool Broadcasts(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [](int64_t a, int64_t b) { return a == 1 || a == b; });
}

class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed) {}

  RandomGraph Generate() {
    Shape shape;
    for (int rank = random_.Pick({1, 2, 2, 2, 2, 3, 3, 4}); rank > 0; --rank) {
      shape.push_back(NewSize(Count(shape)));
    }
    const bool is_float = !random_.OneIn(8);
    first_type_ = is_float ? FloatType() : IntegerType();
    values_.push_back({Declare("input", first_type_, shape), shape, is_float});
    for (int steps = 2 + random_.Below(9); steps > 0; --steps) {
      using G = Generator;
      const auto step = random_.Pick(
          {&G::Unary,         &G::Unary,     &G::Binary,  &G::Binary,    &G::Binary,  &G::Select,
           &G::Cast,          &G::Reduce,    &G::Reduce,  &G::Normalize, &G::Rank,    &G::Matmul,
           &G::Matmul,        &G::Quantized, &G::Experts, &G::Transpose, &G::Reshape, &G::Slice,
           &G::Gather,        &G::Concat,    &G::Sort,    &G::Cumsum,    &G::Rope,    &G::Attend,
           &G::BatchedMatmul, &G::Scatter,   &G::Residual});
      const int64_t back = random_.OneIn(3) ? random_.Below(values_.size()) : 0;
      const size_t known = values_.size();
      const Value x = Use(values_[known - 1 - back]);
      (this->*step)(x);
      for (size_t i = known; i < values_.size(); ++i) values_[i].is_sorted |= x.is_sorted;
    }
    return Finish();
  }

 private:
  RandomGraph Finish() {
    std::vector<std::string> outputs;
    for (const Value& value : values_) {
      if (!value.used || &value == &values_.back() || value.name.ends_with("_updated") ||
          random_.OneIn(8))
        outputs.push_back(value.name);
    }
    RandomGraph graph{.sizes = sizes_, .layouts = {Layout::kDense}};
    for (const auto& [name, size] : sizes_) {
      if (random_.OneIn(2)) absl::StrAppend(&graph.text, "dynamic ", name, "\n");
    }
    absl::StrAppend(&graph.text, inputs_, body_, "output ", absl::StrJoin(outputs, ", "), "\n");
    for (int i = random_.Pick({0, 0, 2, 4}); i > 0; --i) {
      graph.layouts.push_back(static_cast<Layout>(random_.Below(kLayouts)));
    }
    return graph;
  }

  static Value Use(Value& value) {
    value.used = true;
    return value;
  }

  const char* FloatType() { return random_.Pick({"f32", "f32", "bf16", "f16"}); }
  const char* IntegerType() { return random_.Pick({"i8", "i16", "i32"}); }

  // A size for an axis whose tensor has `others` elements besides.
  int64_t NewSize(int64_t others) {
    const int64_t edge = kEdgeSizes[random_.Below(std::size(kEdgeSizes))];
    const bool fits = edge * others <= kMaxElements && (edge > 0 || random_.OneIn(4));
    if (fits && !random_.OneIn(3)) return edge;
    return 1 + random_.Below(std::clamp<int64_t>(kMaxElements / (others + 1), 1, 12));
  }

  // Equal sizes share a name, so tensors that match still do when the dimension is dynamic.
  std::string Declare(const char* keyword, const char* dtype, const Shape& shape,
                      std::string name = "") {
    if (name.empty()) name = StrCat("in", names_++);
    std::vector<std::string> dims;
    for (int64_t size : shape) {
      dims.push_back(StrCat(size > 4 || size == 0 ? "d" : "", size));
      if (dims.back()[0] == 'd') sizes_[dims.back()] = size;
    }
    absl::StrAppend(&inputs_, keyword, " ", name, ": ", dtype, "[", absl::StrJoin(dims, ", "),
                    "]\n");
    return name;
  }
  std::string Weight(const Shape& shape) { return Declare("weight", FloatType(), shape); }
  // Leading zeros keep the names apart.
  std::string Ids(const char* kind, int64_t limit, const Shape& shape) {
    const std::string name = StrCat(kind, "_of_", std::string(id_inputs_++, '0'), limit);
    return Declare("input", random_.Pick({"i32", "i64"}), shape, name);
  }

  // Writes a statement whose results are `count` new names.
  std::vector<std::string> Assign(int count, const std::string& expression) {
    std::vector<std::string> names(count);
    for (std::string& name : names) name = StrCat("v", names_++);
    absl::StrAppend(&body_, absl::StrJoin(names, ", "), " = ", expression, "\n");
    return names;
  }
  void Define(const std::string& expression, const Shape& shape, bool is_float = true) {
    values_.push_back({Assign(1, expression)[0], shape, is_float});
  }

  // Something that broadcasts to `x`: an earlier value if there is one, or else a new input.
  Value Partner(const Value& x) {
    for (int tries = 0; tries < 4; ++tries) {
      Value& other = values_[random_.Below(values_.size())];
      if (x.is_sorted || other.is_sorted) continue;
      if (other.name != x.name && Broadcasts(other.shape, x.shape)) return Use(other);
    }
    Shape shape(x.shape.begin() + random_.Below(x.shape.size()), x.shape.end());
    for (int64_t& size : shape) size = random_.OneIn(4) ? 1 : size;
    return {Declare("input", x.is_float ? FloatType() : IntegerType(), shape), shape, x.is_float};
  }

  // Large integers would overflow the halves and saturate every activation.
  std::string Floats(const Value& x) {
    return x.is_float ? x.name : Substitute("(cast($0, i8) * 0.0625)", x.name);
  }

  const char* Activation() {
    return random_.Pick({"silu($0)", "gelu($0)", "gelu_tanh($0)", "relu($0)", "tanh($0)", "erf($0)",
                         "sigmoid($0)", "softplus($0)", "exp(minimum($0, 1))", "sqrt(abs($0))",
                         "log(abs($0) + 2)", "rsqrt($0 * $0 + 1)", "round($0 * 3)", "floor($0 * 3)",
                         "sin($0)", "cos($0 * 3)"});
  }

  void Unary(const Value& x) {
    if (random_.OneIn(2)) return Define(Substitute(Activation(), Floats(x)), x.shape);
    const char* form =
        random_.Pick({"-$0", "abs($0)", "$0 * 3", "1 - $0", "$0 / 3", "clamp($0, -1, 2)"});
    Define(Substitute(form, x.name), x.shape, x.is_float);
  }

  void Binary(const Value& x) {
    const Value y = Partner(x);
    const char* form = random_.Pick({"$0 + $1", "$1 - $0", "$0 * $1", "$0 * $1 + $0",
                                     "$0 / (abs($1) + 1)", "maximum($0, $1)", "minimum($1, $0)"});
    Define(Substitute(form, x.name, y.name), x.shape, x.is_float || y.is_float);
  }

  void Select(const Value& x) {
    const Value y = Partner(x);
    const char* test = random_.Pick({"<", "<=", ">", ">=", "==", "!="});
    const char* form =
        random_.Pick({"where($0 $2 $1, $0, $1)", "where($1 $2 0, $1, $0)", "($0 $2 $1) * $1"});
    const bool masked = form[0] == '(';
    Define(Substitute(form, x.name, y.name, test), x.shape, y.is_float || (x.is_float && !masked));
  }

  void Cast(const Value& x) {
    const bool to_float = !random_.OneIn(3);
    Define(Substitute("cast($0, $1)", to_float ? Floats(x) : x.name + " * 9",
                      to_float ? FloatType() : IntegerType()),
           x.shape, to_float);
  }

  void Reduce(const Value& x) {
    const std::string op = random_.Pick({"row_sum", "row_mean", "row_max", "row_min"});
    Define(StrCat(op, "(", x.name, ")"), WithWidth(x.shape, 1), x.is_float || op == "row_mean");
    if (random_.OneIn(2)) return;
    const Value total = Use(values_.back());
    Define(StrCat(x.name, " - ", total.name), x.shape, total.is_float);
  }

  void Normalize(const Value& x) {
    const std::string op = random_.Pick({"softmax", "log_softmax", "rms_norm", "layer_norm"});
    std::string arguments = Floats(x);
    if (op.ends_with("norm") && random_.OneIn(2)) arguments += ", " + Weight({x.width()});
    Define(StrCat(op, "(", arguments, ")"), x.shape);
  }

  void Rank(const Value& x) {
    if (x.width() == 0) return Unary(x);
    const int64_t k = 1 + random_.Below(std::min<int64_t>(x.width(), 4));
    const Shape shape = WithWidth(x.shape, k);
    const std::vector<std::string> top = Assign(2, Substitute("topk($0, k=$1)", x.name, k));
    values_.push_back({top[1], shape, false});
    values_.push_back({top[0], shape, x.is_float});
    if (random_.OneIn(2))
      Define(Substitute("take_along(-$0, $1)", x.name, top[1]), shape, x.is_float);
  }

  void Sort(const Value& x) {
    const auto sorted = Assign(2, Substitute("sort($0, descending=$1)", x.name, random_.OneIn(2)));
    values_.push_back({sorted[1], x.shape, false});
    values_.push_back({sorted[0], x.shape, x.is_float});
  }

  void Cumsum(const Value& x) {
    const std::string steps = random_.OneIn(3) ? StrCat(" - arange(", x.width(), ")") : "";
    Define(StrCat("cumsum(", x.name, steps, ")"), x.shape, x.is_float);
  }

  void Rope(const Value& x) {
    if (x.shape.size() < 3 || x.width() < 2) return Concat(x);
    const int64_t dim = 2 + 2 * random_.Below(std::min<int64_t>(x.width() / 2, 64));
    const Shape tokens(x.shape.begin(), x.shape.end() - 2);
    const char* scaling =
        random_.Pick({"", ", freq_scale=0.5", ", freq_scale=0.25, yarn_context=64"});
    Define(Substitute("rope($0, $1, interleaved=$2, rotary_dim=$3, rotary_start=$4$5)", Floats(x),
                      Ids("ids", 100, tokens), random_.OneIn(2), dim,
                      random_.OneIn(2) ? 0 : x.width() - dim, scaling),
           x.shape);
  }

  // With a function of x, or with a new input.
  void Concat(const Value& x) {
    if (Count(x.shape) == 0 || 2 * Count(x.shape) > kMaxElements) return Unary(x);
    const int axis = random_.Below(x.shape.size());
    Shape shape = x.shape;
    std::string other = StrCat("(1 - ", x.name, ")");
    if (!x.is_sorted && random_.OneIn(2)) {
      shape[axis] = NewSize(2 * Count(x.shape) / x.shape[axis]);
      other = Declare("input", x.is_float ? FloatType() : IntegerType(), shape);
    }
    shape[axis] += x.shape[axis];
    const char* form = random_.Pick({"concat($0, $1, axis=$2)", "concat($1, $0, axis=$2)"});
    Define(Substitute(form, x.name, other, axis), shape, x.is_float);
  }

  void Matmul(const Value& x) {
    const int64_t n = NewSize(std::max(x.rows(), x.width()));
    const Shape shape = WithWidth(x.shape, n);
    const std::string in = Floats(x);
    const auto linear = [&] {
      const std::string bias = random_.OneIn(3) ? ", bias=" + Weight({n}) : "";
      if (random_.OneIn(4)) return Substitute("matmul($0, $1$2)", in, Weight({x.width(), n}), bias);
      return Substitute("linear($0, $1$2)", in, Weight({n, x.width()}), bias);
    };
    if (x.shape.size() == 2 && x.rows() * x.rows() <= kMaxElements && random_.OneIn(5)) {
      return Define(Substitute("linear($0, $0)", x.name), {x.rows(), x.rows()}, x.is_float);
    }
    Define(random_.OneIn(3) ? Substitute(Activation(), linear()) + " * " + linear() : linear(),
           shape);
  }

  // The leading axes of an operand that meets the matrices of `x`, some of them broadcast.
  Shape Batches(const Value& x) {
    Shape shape(x.shape.begin() + random_.Below(x.shape.size() - 2), x.shape.end() - 2);
    for (int64_t& size : shape) size = random_.OneIn(3) ? 1 : size;
    return shape;
  }
  static Shape Matrices(Shape batches, int64_t rows, int64_t cols) {
    batches.insert(batches.end(), {rows, cols});
    return batches;
  }

  void BatchedMatmul(const Value& x) {
    if (x.shape.size() < 3 || x.is_sorted) return Matmul(x);
    const Shape batches = Batches(x);
    const int64_t n = NewSize(std::max(x.rows(), Count(batches) * x.width()));
    Define(random_.OneIn(2)
               ? Substitute("linear($0, $1)", Floats(x), Weight(Matrices(batches, n, x.width())))
               : Substitute("matmul($0, $1)", Floats(x), Weight(Matrices(batches, x.width(), n))),
           WithWidth(x.shape, n));
  }

  void Attend(const Value& x) {
    if (x.is_sorted) return Normalize(x);
    if (x.shape.size() < 3) {
      Shape heads = x.shape;
      heads.insert(heads.begin(), 3 - heads.size(), 1);
      if (Count(heads) == 0) return Unary(x);
      Define(Substitute("reshape($0, [1, $1, -1])", x.name,
                        heads[1] > 4 ? StrCat("d", heads[1]) : StrCat(heads[1])),
             heads, x.is_float);
      if (heads[1] > 4 && !sizes_.contains(StrCat("d", heads[1]))) Weight({heads[1]});
      return Attend(Value(Use(values_.back())));
    }
    const int64_t heads = x.shape.end()[-3], queries = x.shape.end()[-2];
    Shape batches = Batches(x);
    batches.back() = heads == 0 ? 1 : std::gcd(heads, random_.Pick({1, 2, 3, 12}));
    const int64_t keys = NewSize(std::max(x.rows(), Count(batches) * x.width()));
    const int64_t width = NewSize(std::max(x.rows(), Count(batches) * keys));
    std::string arguments = StrCat(Floats(x), ", ", Weight(Matrices(batches, keys, x.width())));
    absl::StrAppend(&arguments, ", ",
                    Declare("input", random_.Pick({"f32", "f16"}), Matrices(batches, keys, width)));
    if (random_.OneIn(2))
      arguments += ", mask=" + Declare("input", random_.Pick({"bool", "f16"}), {queries, keys});
    arguments += random_.Pick({"", ", causal=true", ", window=5", ", softcap=2"});
    if (random_.OneIn(4)) arguments += ", sinks=" + Weight({heads});
    Define(StrCat("attention(", arguments, ")"), WithWidth(x.shape, width));
  }

  void Quantized(const Value& x) {
    const int64_t n = NewSize(std::max(x.rows(), x.width()));
    const std::vector<std::string> q = Assign(2, StrCat("quantize(", Floats(x), ")"));
    Define(Substitute("linear($0, $1, x_scale=$2, w_scale=$3) / 256", q[0],
                      Declare("weight", "i8", {n, x.width()}), q[1], Declare("weight", "f32", {n})),
           WithWidth(x.shape, n));
  }

  void Experts(const Value& x) {
    const int64_t experts = random_.Pick({2, 3, 4});
    const int64_t k = 1 + random_.Below(experts);
    if (x.rows() * k > 600) return Normalize(x);
    const std::string in = Floats(x);
    std::vector<std::string> routing;
    if (random_.OneIn(2)) {
      routing = Assign(2, Substitute("route(linear($0, $1), k=$2, score=$3, renormalize=$4)", in,
                                     Weight({experts, x.width()}), k,
                                     random_.Pick({"softmax", "sigmoid"}), random_.OneIn(2)));
    } else {
      const Shape slots = WithWidth(x.shape, k);
      routing = {Declare("input", FloatType(), slots), Ids("slots", experts, slots)};
    }
    const auto sorted =
        Assign(2, Substitute("dispatch($0, $1, experts=$2)", in, routing[1], experts));
    const auto linear = [&](const std::string& rows, int64_t n, int64_t depth) {
      const std::string bias = random_.OneIn(3) ? ", bias=" + Weight({experts, n}) : "";
      return Substitute("linear($0, $1, groups=$2$3)", rows, Weight({experts, n, depth}), sorted[1],
                        bias);
    };
    const int64_t inner = NewSize(std::max(x.rows() * k, x.width()));
    const std::string gate = Assign(1, linear(sorted[0], inner, x.width()))[0];
    std::string hidden = Substitute(Activation(), gate);
    if (random_.OneIn(2)) hidden += " * " + linear(sorted[0], inner, x.width());
    if (random_.OneIn(4)) hidden = StrCat("rms_norm(", hidden, ")");
    Define(hidden, {x.rows() * k, inner});
    values_.back().used = values_.back().is_sorted = true;
    const std::string down = linear(values_.back().name, x.width(), inner);
    Define(Substitute("combine($0, $1, $2)", down, sorted[1], routing[0]), x.shape);
  }

  void Transpose(const Value& x) {
    if (x.shape.size() == 1) return Reshape(x);
    Shape axes(x.shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    for (int i = 1; i < axes.size(); ++i) std::swap(axes[i], axes[random_.Below(i)]);
    Shape shape;
    for (int64_t axis : axes) shape.push_back(x.shape[axis]);
    Define(Substitute("transpose($0, [$1])", x.name, absl::StrJoin(axes, ", ")), shape, x.is_float);
  }

  // Merges two axes, cuts one in two, or does both.
  void Reshape(const Value& x) {
    if (Count(x.shape) == 0) return Unary(x);
    Shape shape = x.shape;
    int axis = random_.Below(shape.size());
    if (axis > 0 && !random_.OneIn(3)) {
      shape[axis - 1] *= shape[axis];
      shape.erase(shape.begin() + axis--);
    }
    if (shape.size() < ir::kMaxRank && (shape == x.shape || random_.OneIn(2))) {
      const int64_t factor = std::gcd(shape[axis], random_.Pick({6, 15, 16, 60}));
      shape[axis] /= factor;
      shape.insert(shape.begin() + axis + 1, factor);
    }
    std::vector<std::string> dims;
    for (int64_t size : shape)
      dims.push_back(StrCat(sizes_.contains(StrCat("d", size)) ? "d" : "", size));
    dims[axis] = "-1";
    Define(Substitute("reshape($0, [$1])", x.name, absl::StrJoin(dims, ", ")), shape, x.is_float);
  }

  void Slice(const Value& x) {
    const int axis = random_.Below(x.shape.size());
    const int64_t start = random_.Below(x.shape[axis] / 2 + 1);
    const int64_t step = random_.Pick({1, 1, 2, 3});
    Shape shape = x.shape;
    shape[axis] = (shape[axis] - start + step - 1) / step;
    Define(Substitute("slice($0, start=$1, step=$2, axis=$3)", x.name, start, step, axis), shape,
           x.is_float);
  }

  void Gather(const Value& x) {
    if (Count(x.shape) == 0) return Unary(x);
    const int axis = random_.Below(x.shape.size());
    Shape shape = x.shape;
    shape[axis] = NewSize(Count(x.shape) / x.shape[axis]);
    Define(Substitute("gather($0, $1, axis=$2)", x.name, Ids("ids", x.shape[axis], {shape[axis]}),
                      axis),
           shape, x.is_float);
  }

  // An output that the harness also runs in the memory of `input`.
  void Update(const Value& input, const std::string& expression) {
    absl::StrAppend(&body_, input.name, "_updated = ", expression, "\n");
    values_.push_back({input.name + "_updated", input.shape, input.is_float});
  }

  // Into a new cache, once or twice. Later steps may read the cache as it was, too.
  void Scatter(const Value& x) {
    const int axis = random_.Below(x.shape.size());
    Shape shape = x.shape;
    shape[axis] = 1;
    shape[axis] = std::max<int64_t>(NewSize(Count(shape)), 1);
    const Value cache{Declare("input", x.is_float ? FloatType() : IntegerType(), shape), shape,
                      x.is_float, /*used=*/true};
    const auto scatter = [&](const std::string& into, const std::string& rows) {
      return Substitute("scatter($0, $1, $2, axis=$3)", into,
                        Ids("places", shape[axis], {x.shape[axis]}), rows, axis);
    };
    if (random_.OneIn(2)) values_.push_back(cache);
    if (!random_.OneIn(3)) return Update(cache, scatter(cache.name, x.name));
    Define(scatter(cache.name, x.name), shape, x.is_float);
    Update(cache, scatter(Use(values_.back()).name, "-" + x.name));
  }

  // Adds x to the graph's first input, which it is mostly made from; or else to a new one.
  void Residual(const Value& x) {
    const bool to_first = first_type_ && !x.is_sorted && x.shape == values_[0].shape;
    const char* type = to_first ? std::exchange(first_type_, nullptr) : FloatType();
    const Value sum = to_first ? Use(values_[0]) : Value{Declare("input", type, x.shape), x.shape};
    Update(sum, Substitute("cast($0 + $1, $2)", sum.name, x.name, type));
  }

  Random random_;
  const char* first_type_ = nullptr;  // Until the first input has been updated.
  std::vector<Value> values_;
  Sizes sizes_;
  std::string inputs_;
  std::string body_;
  int names_ = 0;
  int id_inputs_ = 0;
};

}  // namespace

RandomGraph MakeRandomGraph(uint64_t seed) { return Generator(seed).Generate(); }

}  // namespace tilejit::conformance
