#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/ops/families.h"

namespace tilejit::ir {
namespace {

constexpr int64_t kMaxRotaryDim = 2 * primitive::Table::kMaxSize;

absl::Status CheckRopeNumbers(const Expansion& call) {
  for (const absl::string_view param : {"theta", "freq_scale", "beta_fast", "beta_slow"}) {
    if (call.number(param) > 0 && std::isfinite(call.number(param))) continue;
    return BadInput("'", param, "' must be positive and finite");
  }
  if (!call.Has("yarn_context")) return absl::OkStatus();
  TJ_ASSIGN_OR_RETURN(const int64_t context, call.Static(call.integer("yarn_context")));
  if (context < 1) return BadInput("'yarn_context' must be at least 1; leave it out for no YaRN");
  if (call.number("theta") == 1) return BadInput("YaRN needs a 'theta' other than 1");
  return absl::OkStatus();
}

// How much of its unscaled frequency YaRN leaves a pair: all if the pair turns beta_fast times or
// more over the context that was trained on, and none if beta_slow times or fewer.
double YarnShare(const Expansion& call, int64_t dim, int64_t pair) {
  const double context = *call.integer("yarn_context").constant();
  const auto pair_that_turns = [&](absl::string_view times) {
    return dim * std::log(context / (2 * std::numbers::pi * call.number(times))) /
           (2 * std::log(call.number("theta")));
  };
  const double fast = pair_that_turns("beta_fast"), slow = pair_that_turns("beta_slow");
  const bool truncates = call.flag("truncate");
  const double low = std::max(truncates ? std::floor(fast) : fast, 0.0);
  const double high = std::min(truncates ? std::ceil(slow) : slow, dim - 1.0);
  const double ramp = std::clamp((pair - low) / std::max(high - low, 0.001), 0.0, 1.0);
  return (1 - ramp) * call.number("ext_factor");
}

// A position magnifies a frequency's last bit, so each is rounded where PyTorch's models round it.
std::vector<float> Frequencies(const Expansion& call, int64_t dim) {
  std::vector<float> frequencies;
  for (int64_t pair = 0; pair < dim / 2; ++pair) {
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(dim);
    const float plain = 1 / static_cast<float>(std::pow(call.number("theta"), double{exponent}));
    const double share = call.Has("yarn_context") ? YarnShare(call, dim, pair) : 0;
    frequencies.push_back(plain * std::lerp(call.number("freq_scale"), 1.0, share));
  }
  return frequencies;
}

double Magnitude(const Expansion& call) {
  if (call.Has("attention_factor")) return call.number("attention_factor");
  if (!call.Has("yarn_context")) return 1;
  return 1 - 0.1 * std::log(std::min(call.number("freq_scale"), 1.0));
}

// [.., tokens, 1, dim]: each pair's cosine, and then each pair's sine. A concatenation is stored,
// so they are computed once for all heads, and for all calls with these positions.
absl::StatusOr<Expr> CosinesAndSines(Expansion& call, const Shape& tokens, int64_t dim) {
  const Tensor positions = call.tensor("positions");
  TJ_RETURN_IF_ERROR(CheckComputable(positions.dtype));
  Shape shape = positions.shape();
  if (!call.BroadcastsTo(shape, tokens)) {
    return BadInput("'positions' must hold one value per token: ", call.Text(tokens));
  }
  shape.insert(shape.end(), 2, 1);
  Expr frequencies = Table(call.builder(), Frequencies(call, dim));
  if (call.Has("freq_factors")) {
    const Tensor factors = call.tensor("freq_factors");
    TJ_RETURN_IF_ERROR(CheckComputable(factors.dtype));
    if (!call.BroadcastsTo(factors.shape(), {dim / 2})) {
      return BadInput("'freq_factors' must hold one value per pair: [", dim / 2, "]");
    }
    frequencies = frequencies / factors.AsFloat();
  }
  const Expr angles = Cast(Reshape(positions.held, shape), DType::kF32) * frequencies;
  std::vector<Expr> parts = {Map(ScalarOp::kCos, {angles}), Map(ScalarOp::kSin, {angles})};
  for (Expr& part : parts) part = Magnitude(call) == 1 ? part : part * Magnitude(call);
  return Concat(parts, angles.rank() - 1);
}

// Some columns of `x`. A slice reads memory, so cheap steps, such as a norm's last, are done on
// slices of their operands instead. They then join the kernel that uses the columns.
Expr Columns(Expr x, const Dim& start, const Dim& size, int64_t step, int depth = 6) {
  if (x.rank() == 0 || x.width() == 1) return x;
  Node node = x.node();
  const auto* map = node.As<primitive::Map>();
  if (!map || Info(map->op).cost > 1 || depth == 0)
    return Slice(x, x.rank() - 1, start, size, step);
  for (NodeId& operand : node.operands) {
    operand = Columns({x.builder(), operand}, start, size, step, depth - 1).id();
  }
  return {x.builder(), x.builder().Add(node.op, node.operands, node.dtype, x.WithWidth(size))};
}

absl::Status ExpandRope(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(const Tensor x, call.Rows("x"));
  if (x.rank() < 3) return BadInput("'x' must be [.., tokens, heads, dim]; reshape it");
  TJ_RETURN_IF_ERROR(CheckRopeNumbers(call));
  const Dim width = x.held.width(), start = call.integer("rotary_start");
  TJ_ASSIGN_OR_RETURN(
      const int64_t dim,
      call.Static(call.Has("rotary_dim") ? call.integer("rotary_dim") : width - start));
  if (dim < 0 || !call.AtLeast(start, 0) || !call.AtLeast(width, start + dim)) {
    return BadInput("a head has ", call.Text(width),
                    " values; keep 0 <= rotary_start <= rotary_start + rotary_dim <= that");
  }
  if (dim % 2 != 0 || dim > kMaxRotaryDim) {
    return BadInput("cannot turn ", dim, " values; give an even 'rotary_dim', up to ",
                    kMaxRotaryDim);
  }
  Shape tokens = x.shape();
  tokens.resize(x.rank() - 2);
  TJ_ASSIGN_OR_RETURN(const Expr table, CosinesAndSines(call, tokens, dim));
  const Expr values = x.AsFloat();
  if (dim == 0) return call.Return(values, x.FloatType());

  const int64_t pairs = dim / 2, step = call.flag("interleaved") ? 2 : 1;
  const Dim second = start + (step == 2 ? 1 : pairs), end = start + dim;
  const Expr cos = Slice(table, table.rank() - 1, 0, pairs);
  const Expr sin = Slice(table, table.rank() - 1, pairs, pairs);
  const Expr a = Columns(values, start, pairs, step), b = Columns(values, second, pairs, step);
  const Expr y = Assemble({Columns(values, 0, start, 1), a * cos - b * sin, b * cos + a * sin,
                           Columns(values, end, width - end, 1)},
                          {x.rank() - 1, {{0, 1}, {start, step}, {second, step}, {end, 1}}});
  return call.Return(y, x.FloatType());
}

absl::Status ExpandArange(Expansion& call) {
  const Dim count = call.integer("n");
  if (!call.AtLeast(count, 0) || !call.AtLeast(Highest(DType::kI32), count)) {
    return BadInput("'n' must be from 0 to ", Highest(DType::kI32));
  }
  return call.Return(Iota(call.builder(), count), DType::kI32);
}

}  // namespace

OpGroup PositionOps() {
  using enum ParamKind;
  return {
      "Positions",
      {
          {"arange",
           {Required("n", kInteger)},
           {"y"},
           "The i32 0 to n - 1. `n` may be a named dimension.",
           ExpandArange},
          {"rope",
           {Required("x"), Required("positions"), Defaulted("theta", kNumber, 10000.0),
            Defaulted("interleaved", kFlag, false), Optional("rotary_dim", kInteger),
            Defaulted("rotary_start", kInteger, Dim(0)), Optional("freq_factors"),
            Defaulted("freq_scale", kNumber, 1.0), Optional("attention_factor", kNumber),
            Optional("yarn_context", kInteger), Defaulted("beta_fast", kNumber, 32.0),
            Defaulted("beta_slow", kNumber, 1.0), Defaulted("truncate", kFlag, true),
            Defaulted("ext_factor", kNumber, 1.0)},
           {"y"},
           "Rotary position embedding of `x` [.., tokens, heads, dim] at `positions` [.., tokens]. "
           "Pair i turns by `position * theta^(-2i/dim)`. It is (i, i + dim/2), or (2i, 2i + 1) if "
           "`interleaved`. The other parameters [scale it](#rope).",
           ExpandRope},
      }};
}

}  // namespace tilejit::ir
