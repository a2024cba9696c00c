#include <algorithm>
#include <map>
#include <numeric>

#include "ir/ops/families.h"

namespace tilejit::ir {
namespace {

// Views take u8 too, so they do not use Expansion::Rows.
absl::StatusOr<Tensor> Viewed(Expansion& call) {
  const Tensor x = call.tensor("x");
  if (x.rank() == 0) return BadInput("'x' must be a tensor, not a number");
  return x;
}

// The bytes that so many values take, along the last axis of a quantized type.
absl::StatusOr<Dim> BytesOfBlocks(Expansion& call, DType format, const Dim& values) {
  if (const auto blocks = values.DivideExactly(BlockValues(format))) {
    return *blocks * ByteSize(format);
  }
  TJ_RETURN_IF_ERROR(call.Static(values).status());
  return BadInput(call.Text(values), " values along the last axis would cut a block of ",
                  Name(format), "; use a multiple of ", BlockValues(format), ", or cast x first");
}

absl::Status ExpandReshape(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(const Tensor x, Viewed(call));
  Shape shape = call.list("shape");
  if (shape.empty() || shape.size() > kMaxRank) {
    return BadInput("the shape must have 1 to ", kMaxRank, " sizes");
  }
  const Dim count = ElementCount(x.shape());
  const auto open = std::ranges::find(shape, Dim(-1));
  if (open != shape.end()) *open = 1;
  if (!std::ranges::all_of(shape, [&](const Dim& size) { return call.AtLeast(size, 0); })) {
    return BadInput("a size cannot be negative, except for a single -1");
  }
  if (open != shape.end()) {
    const Dim others = ElementCount(shape);
    if (others == 0) return BadInput("beside a size of 0, -1 could be anything; give the size");
    const std::optional<Dim> rest = count.DivideExactly(others);
    if (!rest) {
      TJ_RETURN_IF_ERROR(call.Static(count).status());
      TJ_RETURN_IF_ERROR(call.Static(others).status());
    }
    *open = rest.value_or(0);
  }
  if (!call.Equal(count, ElementCount(shape))) {
    return BadInput("x has ", call.Text(count), " elements; choose sizes that multiply to that");
  }
  if (IsQuantized(x.dtype)) {
    TJ_ASSIGN_OR_RETURN(shape.back(), BytesOfBlocks(call, x.dtype, shape.back()));
  }
  return call.Return(Reshape(x.held, shape), x.dtype);
}

absl::Status ExpandTranspose(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(const Tensor x, Viewed(call));
  std::vector<int> identity(x.rank());
  std::iota(identity.begin(), identity.end(), 0);
  std::vector<int> axes;
  if (call.Has("axes")) {
    for (const Dim& axis : call.list("axes")) {
      TJ_ASSIGN_OR_RETURN(axes.emplace_back(), call.Axis(axis, x.rank()));
    }
  } else {
    axes = identity;
    if (x.rank() >= 2) std::swap(axes[x.rank() - 2], axes[x.rank() - 1]);
  }
  if (!std::ranges::is_permutation(axes, identity)) {
    return BadInput("'axes' must name each of the ", x.rank(), " axes once");
  }
  if (IsQuantized(x.dtype) && axes.back() != identity.back()) {
    return BadInput("the blocks of a quantized type lie along the last axis; keep that axis last, ",
                    "or cast x first");
  }
  return call.Return(Transpose(x.held, axes), x.dtype);
}

absl::Status ExpandSlice(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(const Tensor x, Viewed(call));
  TJ_ASSIGN_OR_RETURN(const int axis, call.Axis(call.integer("axis"), x.rank()));
  TJ_ASSIGN_OR_RETURN(const int64_t step, call.Static(call.integer("step")));
  if (step < 1) return BadInput("'step' must be at least 1");
  const bool cuts_blocks = IsQuantized(x.dtype) && axis == x.rank() - 1;
  if (cuts_blocks && step > 1) {
    return BadInput("the rows of a quantized type are cut only in whole blocks; use a step of 1");
  }
  const Dim size = x.shape()[axis];
  const auto position = [&](absl::string_view param) {
    const Dim given = call.integer(param);
    const auto negative = [](const Dim::Term& term) { return term.coefficient < 0; };
    if (given == 0 || !std::ranges::all_of(given.terms(), negative)) return given;
    // If a symbol made it 0 it would count from the start, and this guard would fail.
    call.AtLeast(-1, given);
    return size + given;
  };
  const Dim start = position("start");
  const Dim stop = call.Has("stop") ? position("stop") : size;
  if (!call.AtLeast(start, 0) || !call.AtLeast(stop, start) || !call.AtLeast(size, stop)) {
    return BadInput("axis ", axis, " has ", call.Text(size),
                    " elements; keep 0 <= start <= stop <= that");
  }
  if (cuts_blocks) {
    TJ_ASSIGN_OR_RETURN(const Dim first, BytesOfBlocks(call, x.dtype, start));
    TJ_ASSIGN_OR_RETURN(const Dim end, BytesOfBlocks(call, x.dtype, stop));
    return call.Return(Slice(x.held, axis, first, end - first), x.dtype);
  }
  std::optional<Dim> count = (stop - start).DivideExactly(step);
  if (!count) {
    TJ_ASSIGN_OR_RETURN(const int64_t span, call.Static(stop - start));
    count = CeilDiv(span, step);
  }
  return call.Return(Slice(x.held, axis, start, *count, step), x.dtype);
}

// The gather of some tensors that have `axis`, or broadcast along it, by one list of checked ids.
class Picker {
 public:
  Picker(Expr ids, int axis, int rank) : ids_(ids), axis_(axis), rank_(rank) {}

  Expr FromMemory(Expr x) const {
    // Both get the result's rank, so that the other axes broadcast.
    Shape spread = ids_.shape();
    spread.insert(spread.begin(), axis_, 1);
    spread.resize(rank_ + ids_.rank() - 1, 1);
    // A reshape reads memory. Computed ids that only gain leading axes can stay in their kernel.
    const bool in_flight = axis_ == rank_ - 1 && ids_.node().As<primitive::Map>();
    const Expr aligned = in_flight ? Broadcast(ids_, spread) : Reshape(ids_, spread);
    return Gather(WithRankOfResult(x), aligned, axis_ + ids_.rank() - 1);
  }

  // Gathers what `x` is computed from, and computes only the chosen part of it.
  Expr FromSources(Expr x, int depth = kMaxDepth) {
    const Node node = x.node();
    const int own_axis = axis_ - (rank_ - x.rank());
    if (own_axis < 0) return x;
    if (node.shape[own_axis] == 1) return ids_.rank() == 1 ? x : WithRankOfResult(x);
    if (const auto known = picked_.find(x.id()); known != picked_.end()) return known->second;
    const bool is_row_wise = node.As<primitive::Reduce>() || node.As<primitive::Dequantize>();
    if (depth == 0 || !(node.As<primitive::Map>() || (is_row_wise && axis_ < rank_ - 1)))
      return FromMemory(x);

    std::vector<NodeId> operands;
    for (NodeId operand : node.operands)
      operands.push_back(FromSources({x.builder(), operand}, depth - 1).id());
    Shape shape = node.shape;
    const Shape chosen = ids_.shape();
    shape.insert(shape.erase(shape.begin() + own_axis), chosen.begin(), chosen.end());
    shape.insert(shape.begin(), rank_ - x.rank(), 1);
    return picked_[x.id()] = {x.builder(), x.builder().Add(node.op, operands, node.dtype, shape)};
  }

 private:
  static constexpr int kMaxDepth = 32;

  Expr WithRankOfResult(Expr x) const {
    Shape shape = x.shape();
    shape.insert(shape.begin(), rank_ - x.rank(), 1);
    shape.insert(shape.begin() + axis_, ids_.rank() - 1, 1);
    return Reshape(x, std::move(shape));
  }

  const Expr ids_;
  const int axis_;
  const int rank_;
  std::map<NodeId, Expr> picked_;
};

absl::Status ExpandGather(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(const Tensor x, Viewed(call));
  TJ_ASSIGN_OR_RETURN(const int axis, call.Axis(call.integer("axis"), x.rank()));
  if (IsQuantized(x.dtype) && axis == x.rank() - 1) {
    return BadInput(
        "a quantized tensor is gathered in whole rows; choose another axis, or cast it");
  }
  const Dim choices = x.held.shape()[axis];
  TJ_ASSIGN_OR_RETURN(const Expr ids, CheckedIds(call, call.tensor("ids"), choices, false));
  const std::vector<int64_t> typical = call.builder().graph().TypicalSymbols();
  const bool takes_few =
      ElementCount(ids.shape()).Evaluate(typical) <= choices.Evaluate(typical) / 2;
  Picker picker(ids, axis, x.rank());
  const Expr picked =
      takes_few && choices != 1 ? picker.FromSources(x.held) : picker.FromMemory(x.held);
  TJ_ASSIGN_OR_RETURN(const Tensor y, Dequantized(call, {picked, x.dtype}));
  return call.Return({y});
}

absl::Status ExpandTakeAlong(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(const Tensor x, Viewed(call));
  TJ_ASSIGN_OR_RETURN(const Expr ids, CheckedIds(call, call.tensor("ids"), x.held.width(), false));
  if (ids.rank() != x.rank()) return BadInput("'ids' must have the rank of x; reshape it");
  TJ_RETURN_IF_ERROR(call.CheckBroadcast({x.held.WithWidth(1), ids.shape()}));
  return call.Return(Gather(x.held, ids, x.rank() - 1), x.dtype);
}

absl::Status ExpandConcat(Expansion& call) {
  const Tensor a = call.tensor("a"), b = call.tensor("b");
  if (a.rank() == 0 || a.rank() != b.rank()) {
    return BadInput("'a' and 'b' must be tensors of one rank; reshape them");
  }
  TJ_ASSIGN_OR_RETURN(const int axis, call.Axis(call.integer("axis"), a.rank()));
  Shape fitting = b.shape();
  fitting[axis] = a.shape()[axis];
  if (!call.Equal(a.shape(), fitting)) {
    return BadInput("the sizes must be equal on every axis but axis ", axis);
  }
  const DType dtype = ResultType({a, b});
  const bool as_stored = a.held.dtype() == dtype && b.held.dtype() == dtype;
  const auto part = [&](const Tensor& x) { return as_stored ? x.held : x.For(dtype); };
  return call.Return(Concat({part(a), part(b)}, axis), dtype);
}

}  // namespace

OpGroup ViewOps() {
  using enum ParamKind;
  return {
      "Views",
      {
          {"reshape",
           {MaybeQuantized(Required("x")), Required("shape", kList)},
           {"y"},
           "The same elements in row-major order. One size may be -1.",
           ExpandReshape},
          {"transpose",
           {MaybeQuantized(Required("x")), Optional("axes", kList)},
           {"y"},
           "Reorders the axes; by default, swaps the last two.",
           ExpandTranspose},
          {"slice",
           {MaybeQuantized(Required("x")), Defaulted("start", kInteger, Dim(0)),
            Optional("stop", kInteger), Defaulted("step", kInteger, Dim(1)),
            Defaulted("axis", kInteger, Dim(-1))},
           {"y"},
           "`x[start:stop:step]` along `axis`. Negative positions count from the end; one out "
           "of range is an error.",
           ExpandSlice},
          {"gather",
           {MaybeQuantized(Required("x")), Required("ids"), Defaulted("axis", kInteger, Dim(0))},
           {"y"},
           "As `numpy.take`. An id out of range, or negative, is an error. Of a "
           "[quantized](formats.md) `x`, only the chosen rows are decoded, to f32.",
           ExpandGather},
          {"take_along",
           {Required("x"), Required("ids")},
           {"y"},
           "As `numpy.take_along_axis` on the last axis, with the same rule for ids.",
           ExpandTakeAlong},
          {"scatter",
           {MaybeQuantized(Required("x")), Required("ids"), MaybeQuantized(Required("rows")),
            Defaulted("axis", kInteger, Dim(0))},
           {"y"},
           "`x`, with `rows` put at the rank-1 `ids` along `axis`, and converted or "
           "[quantized](formats.md#quantized-caches) to its type. -1 is skipped, any other id out "
           "of range is an error, and of equal ids the last wins. "
           "[In place](embedding.md#outputs-in-place), only those rows are written.",
           ExpandScatter},
          {"concat",
           {Required("a"), Required("b"), Defaulted("axis", kInteger, Dim(-1))},
           {"y"},
           "`a` and then `b` along `axis`. What computes a part writes it in its place, and nested "
           "calls copy nothing twice.",
           ExpandConcat},
      }};
}

}  // namespace tilejit::ir
