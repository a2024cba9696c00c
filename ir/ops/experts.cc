#include <limits>

#include "ir/ops/families.h"
#include "ir/ops/ranks.h"

namespace tilejit::ir {
namespace {

// combine is written out slot by slot.
constexpr int64_t kMaxSlotsPerToken = 1024;

// Sets the scores outside each token's best groups of experts to -inf. Zero would not do: it beats
// a negative score.
absl::StatusOr<Expr> KeepBestGroups(Expansion& call, Expr scores, int64_t groups) {
  TJ_ASSIGN_OR_RETURN(const int64_t experts, call.Static(scores.width()));
  TJ_ASSIGN_OR_RETURN(const int64_t kept, call.Static(call.integer("top_groups")));
  if (groups < 1 || experts % groups != 0) {
    return BadInput("expert_groups must divide the ", experts, " experts");
  }
  if (kept < 1 || kept > groups || !call.AtLeast(kept * (experts / groups), call.integer("k"))) {
    return BadInput("top_groups must be at most expert_groups, and leave at least k experts");
  }
  const auto split = [&](const Dim& outer, const Dim& inner) {
    Shape shape = scores.WithWidth(outer);
    shape.push_back(inner);
    return shape;
  };
  const Expr grouped = Reshape(scores, split(groups, experts / groups));
  TJ_ASSIGN_OR_RETURN(const Expr leaders, BestPositions(call, grouped, call.integer("group_top")));
  const Expr group_scores = RowSum(Gather(grouped, leaders, grouped.rank() - 1));
  const Expr best = TopK(Reshape(group_scores, scores.WithWidth(groups)), kept);

  const Expr group_ids = Reshape(Iota(call.builder(), groups), {groups, 1});
  const Expr hits = RowMax(Cast(Equal(Reshape(best, split(1, kept)), group_ids), DType::kI32));
  const Expr excluded = scores.Number(-std::numeric_limits<double>::infinity());
  return Reshape(Select(Equal(hits, hits.Number(0.0)), excluded, grouped), scores.shape());
}

absl::Status ExpandRoute(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(const Tensor logits, call.Rows("logits"));
  TJ_ASSIGN_OR_RETURN(const int64_t groups, call.Static(call.integer("expert_groups")));
  const Expr z = logits.AsFloat();
  const bool softmax = call.word("score") == "softmax";
  const auto score = [&](Expr x) {
    return softmax ? Softmax(x) : call.word("score") == "sigmoid" ? Sigmoid(x) : Sqrt(Softplus(x));
  };

  // Every score rises with its logit, and logits do not tie by underflow or saturation.
  Expr merit = call.Has("bias") || groups != 1 ? score(z) : z;
  if (call.Has("bias")) {
    const Tensor bias = call.tensor("bias");
    if (!call.BroadcastsTo(bias.shape(), z.shape())) {
      return BadInput("'bias' must hold one value per expert: [", call.Text(z.width()), "]");
    }
    merit = merit + bias.AsFloat();
  }
  if (groups != 1) {
    TJ_ASSIGN_OR_RETURN(merit, KeepBestGroups(call, merit, groups));
  }
  TJ_ASSIGN_OR_RETURN(const Expr ids, BestPositions(call, merit, call.integer("k")));

  // A renormalized softmax is the softmax of the chosen logits.
  const int last = z.rank() - 1;
  const bool renormalize = call.flag("renormalize");
  Expr weights =
      softmax && !renormalize ? Gather(score(z), ids, last) : score(Gather(z, ids, last));
  if (renormalize && !softmax) weights = weights / (RowSum(weights) + 1e-20);
  if (call.number("scale") != 1) weights = weights * call.number("scale");
  return call.Return({Tensor{weights, logits.FloatType()}, Tensor{ids, DType::kI32}});
}

// `shape` as [.., k] over the tokens `leading`, where a shape with no k stands for k = 1.
std::optional<Shape> PerSlot(Expansion& call, Shape shape, const Shape& leading) {
  if (shape.size() == leading.size()) shape.emplace_back(1);
  if (shape.empty() || !call.Equal(Shape(shape.begin(), shape.end() - 1), leading)) {
    return std::nullopt;
  }
  return shape;
}

Shape Leading(Expr x) {
  Shape shape = x.shape();
  shape.pop_back();
  return shape;
}

absl::StatusOr<int64_t> SlotsPerToken(Expansion& call, const Shape& slots) {
  TJ_ASSIGN_OR_RETURN(const int64_t k, call.Static(slots.back()));
  if (k > kMaxSlotsPerToken || !call.AtLeast(Highest(DType::kI32), ElementCount(slots))) {
    return BadInput("the limits are ", kMaxSlotsPerToken, " slots per token and ",
                    Highest(DType::kI32), " in all; split the call");
  }
  return k;
}

Expr ResultOf(Expr sorted, primitive::GroupBy::Result which, Shape shape) {
  return sorted.Apply(primitive::SortResult{which}, {}, DType::kI32, std::move(shape));
}

absl::Status ExpandDispatch(Expansion& call) {
  const Tensor x = call.tensor("x");
  if (x.rank() == 0) return BadInput("'x' must be a tensor, not a number");
  const Shape leading = Leading(x.held);
  std::optional<Shape> slots = PerSlot(call, call.tensor("ids").shape(), leading);
  if (!slots) return BadInput("'ids' must have one row for each row of x");
  TJ_ASSIGN_OR_RETURN(const int64_t k, SlotsPerToken(call, *slots));
  TJ_ASSIGN_OR_RETURN(int64_t experts, call.Static(call.integer("experts")));
  if (experts < 1 || experts > kMaxExperts) return BadInput("experts must be 1 to ", kMaxExperts);
  TJ_ASSIGN_OR_RETURN(Expr ids, CheckedIds(call, call.tensor("ids"), experts, true));
  std::optional<Routes> routes;
  std::optional<Expr> map;
  if (call.Has("map")) {
    map = call.tensor("map").held;
    TJ_ASSIGN_OR_RETURN(routes, ShareRoutes(call, Reshape(ids, *slots), experts));
    experts = routes->local_experts;
    slots = routes->received.shape();
    ids = routes->received;
  }

  // Ids that a top-k chose leave no slot empty. Most of the slots that come from other ranks are,
  // the more so the more ranks there are, so their rows are left unspecified and cost nothing.
  using primitive::GroupBy;
  const Dim rows = ElementCount(*slots);
  const GroupBy sort{experts, rows, std::max<int64_t>(k, 1),
                     !routes && ids.node().As<primitive::CheckIds>()};
  const Expr sorted = ids.Apply(sort, {}, DType::kI32, {sort.Start(GroupBy::kEnd)});
  RowOrders& orders = call.orders();
  const RowOrder order = orders.SortedBy(call.tensor("ids").held, map, call.place());
  const auto per_row = [&](GroupBy::Result which) {
    const Expr column = ResultOf(sorted, which, {rows, 1});
    orders.Align(column, 0, order);
    return column;
  };
  std::vector<RowOrder> token_order;
  for (int axis = 0; axis < std::ssize(leading); ++axis) {
    token_order.push_back(orders.Of(call.tensor("ids").held, axis));
  }
  const auto rows_of = [&](const Tensor& tensor, const Dim& width) {
    for (int axis = 0; axis < std::ssize(leading); ++axis) {
      token_order[axis] = orders.Align(token_order[axis], orders.Of(tensor.held, axis));
    }
    const Expr flat = Reshape(tensor.Rounded(), {ElementCount(leading), width});
    const Expr tokens = routes ? SendTokens(*routes, flat) : flat;
    return Tensor{Gather(tokens, per_row(GroupBy::kTokens), 0), tensor.dtype};
  };

  std::vector<Value> results = {rows_of(x, x.held.width())};
  if (call.Has("scale")) {
    const std::optional<Shape> shape = PerSlot(call, call.tensor("scale").shape(), leading);
    if (!shape || !call.Equal(shape->back(), 1)) {
      return BadInput("'scale' must hold one value per row: ", call.Text(x.held.WithWidth(1)));
    }
    results.emplace_back(rows_of(call.tensor("scale"), 1));
  }
  results.emplace_back(Groups{experts, ResultOf(sorted, GroupBy::kOffsets, {experts + 1}),
                              ResultOf(sorted, GroupBy::kPlaces, *slots), per_row(GroupBy::kGroups),
                              sort.has_empty_slots, routes, order, token_order});
  return call.Return(std::move(results));
}

absl::Status ExpandCombine(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(Tensor rows, call.Rows("rows"));
  Groups groups = call.groups("groups");
  if (groups.sizes) {
    return BadInput(
        "grouping does not know the token of each row; sort them with dispatch, or "
        "combine them yourself with gather");
  }
  const Dim count = ElementCount(groups.place.shape());
  if (rows.rank() != 2 || !call.Equal(rows.shape()[0], count)) {
    return BadInput("'rows' must have the ", call.Text(count),
                    " rows that dispatch gave, in rank 2");
  }
  RowOrders& orders = call.orders();
  orders.Align(orders.Of(rows.held, 0), groups.order);
  if (groups.routes) {
    rows.held = ReturnRows(groups, rows.Rounded());
    groups.place = groups.routes->place;
    groups.has_empty_slots = true;
  }
  const Shape slots = groups.place.shape();
  std::optional<Tensor> weights;
  if (call.Has("weights")) {
    TJ_ASSIGN_OR_RETURN(weights, call.Rows("weights"));
    const std::optional<Shape> shape = PerSlot(call, weights->shape(), Leading(groups.place));
    if (!shape || !call.Equal(shape->back(), slots.back())) {
      return BadInput("'weights' must have the shape of the ids: ", call.Text(slots));
    }
  }
  const DType dtype = weights ? Promote(rows.dtype, weights->dtype) : rows.dtype;
  if (dtype == DType::kBool) return BadInput("bool cannot be summed; cast it first");

  // The gather needs an axis for the rows, even if x was a single vector.
  const Shape grid = slots.size() == 1 ? Shape{1, slots[0]} : slots;
  const int last = grid.size() - 1;
  Shape source = rows.shape();
  source.insert(source.begin(), last - 1, 1);
  const Expr place = Reshape(groups.place, grid);
  const Expr zero = rows.For(dtype).Number(0.0);
  Expr sum = zero;
  for (int64_t slot = 0; slot < *slots.back().constant(); ++slot) {
    const Expr row = Slice(place, last, slot, 1);
    Expr term = Tensor{Gather(Reshape(rows.held, source), row, last - 1), rows.dtype}.For(dtype);
    if (weights) {
      term = term * Tensor{Slice(Reshape(weights->held, grid), last, slot, 1), dtype}.For(dtype);
      if (groups.has_empty_slots) term = Select(Less(row, row.Number(0.0)), zero, term);
    }
    sum = slot == 0 ? term : sum + term;
  }
  const Expr y = Reshape(sum, groups.place.WithWidth(rows.held.width()));
  for (int axis = 0; axis < std::ssize(groups.token_order); ++axis) {
    orders.Align(y, axis, groups.token_order[axis]);
  }
  return call.Return(y, dtype);
}

absl::Status ExpandGrouping(Expansion& call) {
  const Tensor sizes = call.tensor("sizes");
  if (sizes.rank() != 1 || !IsSignedInteger(sizes.dtype)) {
    return BadInput("'sizes' must hold one signed integer for each expert, such as i64[experts]");
  }
  TJ_ASSIGN_OR_RETURN(const int64_t experts, call.Static(sizes.held.width()));
  if (experts < 1 || experts > kMaxExperts) return BadInput("experts must be 1 to ", kMaxExperts);
  return call.Return({Groups{.experts = experts, .has_empty_slots = true, .sizes = sizes.held}});
}

Expr CheckedEnds(Expr sizes, const Dim& rows) {
  return sizes.Apply(primitive::CheckIds{.limit = rows, .accumulates = true}, {}, DType::kI32,
                     sizes.shape());
}

absl::Status ExpandGroupSizes(Expansion& call) {
  const Groups& groups = call.groups("groups");
  Expr offsets = groups.offsets;
  if (groups.sizes) {
    const Expr ends = CheckedEnds(*groups.sizes, Highest(DType::kI32));
    offsets = Concat({Broadcast(ends.Number(0.0), {1}), ends}, 0);
  }
  return call.Return(Slice(offsets, 0, 1, groups.experts) - Slice(offsets, 0, 0, groups.experts),
                     DType::kI32);
}

}  // namespace

absl::StatusOr<Groups> GroupsOver(Expansion& call, Groups groups, const Dim& rows) {
  if (!groups.sizes) return groups;
  if (!call.AtLeast(Highest(DType::kI32), rows)) {
    return BadInput("the limit is ", Highest(DType::kI32), " rows; split the call");
  }
  using primitive::GroupBy;
  const GroupBy sort{groups.experts, rows, 1, groups.has_empty_slots, /*is_in_order=*/true};
  const Expr sorted =
      CheckedEnds(*groups.sizes, rows).Apply(sort, {}, DType::kI32, {sort.Start(GroupBy::kEnd)});
  groups.offsets = ResultOf(sorted, GroupBy::kOffsets, {groups.experts + 1});
  groups.expert = ResultOf(sorted, GroupBy::kGroups, {rows, 1});
  return groups;
}

OpGroup ExpertOps() {
  using enum ParamKind;
  return {
      "Experts",
      {
          {"route",
           {Required("logits"),
            Required("k", kInteger),
            {"score", kWord, false, Word{"softmax"}, {"softmax", "sigmoid", "sqrt_softplus"}},
            Defaulted("renormalize", kFlag, false),
            Optional("bias"),
            Defaulted("expert_groups", kInteger, Dim(1)),
            Defaulted("top_groups", kInteger, Dim(1)),
            Defaulted("group_top", kInteger, Dim(1)),
            Defaulted("scale", kNumber, 1.0)},
           {"weights", "ids"},
           "Scores the logits (`softmax`, `sigmoid` or `sqrt_softplus`) and chooses the k best by "
           "score + `bias`, as `topk` does. With `expert_groups`, it chooses only from the "
           "`top_groups` groups whose `group_top` best add up highest. The weights are the scores "
           "without bias, divided by their sum if `renormalize` (a sigmoid or softplus sum has "
           "1e-20 "
           "added), times `scale`.",
           ExpandRoute},
          {"dispatch",
           {Required("x"),
            Required("ids"),
            Required("experts", kInteger),
            Optional("scale"),
            {.name = "map", .kind = kTensor, .required = false, .names_input = true}},
           {"rows", "scale", "groups"},
           "Copies each row of `x` [.., H] once per slot of `ids` [.., k], stably sorted by "
           "expert, "
           "and a per-row `scale` alongside. An id of -1 or `experts` is an empty slot, whose row "
           "comes last and is 0. Any other id out of range is an error. With `map`, the experts "
           "are "
           "[sharded](ranks.md): the rows are those that all ranks have for this one, and matmuls "
           "leave those of empty slots unspecified.",
           ExpandDispatch},
          {"grouping",
           {Required("sizes")},
           {"groups"},
           "The groups of rows that the caller has sorted by expert, for a matmul. `sizes` [E] "
           "holds each expert's number of rows, as integers. Rows past their sum give 0. A "
           "negative size is an error, and so is a sum above the matmul's rows.",
           ExpandGrouping},
          {"combine",
           {Required("rows"), Required("groups", kGroups), Optional("weights")},
           {"y"},
           "For each token, adds its slots' rows times their weights, in slot order. Empty slots "
           "are skipped.",
           ExpandCombine},
          {"group_sizes",
           {Required("groups", kGroups)},
           {"sizes"},
           "The rows of each expert, as i32.",
           ExpandGroupSizes},
      }};
}

}  // namespace tilejit::ir
