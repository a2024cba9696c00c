#include <algorithm>
#include <numeric>

#include "ir/support/status.h"
#include "tests/conformance/reference/ops.h"

namespace tilejit::reference {
namespace {

using ir::DType;
using Numbers = std::vector<Number>;

Numbers Scores(const std::string& score, Row logits) {
  if (score == "softmax") return Softmax(logits);
  Numbers scores;
  for (Number x : logits) scores.push_back(score == "sigmoid" ? Sigmoid(x) : Sqrt(Softplus(x)));
  return scores;
}

// The experts of the best groups, in order; none if those groups are not certain.
std::vector<int64_t> Candidates(const Arguments& args, Row merits) {
  const int64_t groups = args.Integer("expert_groups");
  const int64_t size = merits.size() / groups;
  Numbers group_merits;
  for (int64_t group = 0; group < groups; ++group) {
    const Row members = merits.subspan(group * size, size);
    group_merits.push_back(Sum(BestValues(members, args.Integer("group_top"))));
  }
  std::vector<int64_t> experts;
  for (Number group : BestPositions(group_merits, args.Integer("top_groups"))) {
    if (!group.is_exact()) return {};
    for (int64_t i = 0; i < size; ++i) experts.push_back(group.integer * size + i);
  }
  std::ranges::sort(experts);
  return experts;
}

Numbers ChooseExperts(const Arguments& args, Row logits) {
  const Array* bias = args.Find("bias");
  const int64_t k = args.Integer("k");
  if (bias == nullptr && args.Integer("expert_groups") == 1) return BestPositions(logits, k);

  Numbers merits = Scores(args.Get<std::string>("score"), logits);
  if (bias) std::ranges::transform(merits, AsFloats(*bias).data, merits.begin(), std::plus());
  const Number any_expert{0, logits.size() - 1.0};
  const std::vector<int64_t> candidates = Candidates(args, merits);
  if (candidates.empty()) return Numbers(k, any_expert);
  Numbers candidate_merits;
  for (int64_t expert : candidates) candidate_merits.push_back(merits[expert]);
  Numbers ids = BestPositions(candidate_merits, k);
  for (Number& id : ids) id = id.is_exact() ? Number::Integer(candidates[id.integer]) : any_expert;
  return ids;
}

Numbers WeighExperts(const Arguments& args, Row logits) {
  const Numbers scores = Scores(args.Get<std::string>("score"), logits);
  Numbers weights = ChooseExperts(args, logits);
  for (Number& id : weights) id = id.is_exact() ? scores[id.integer] : Number::Unknown();
  const Number divisor = args.Integer("renormalize")
                             ? Sum(weights) + Loosen(Number::Float(1e-20), 0)
                             : Number::Float(1);
  for (Number& weight : weights) weight = Loosen(weight / divisor * args.Float("scale"), 2);
  return weights;
}

Results Route(const Arguments& args) {
  const Array logits = AsFloats(args.Get("logits"));
  const int64_t k = args.Integer("k");
  if (k > logits.width()) return BadInput("there are fewer experts than k");
  return Values{MapRows(logits.dtype, logits, k, [&](Row row) { return WeighExperts(args, row); }),
                MapRows(DType::kI32, logits, k, [&](Row row) { return ChooseExperts(args, row); })};
}

absl::StatusOr<Groups> SortSlots(const Array& x, const Array& ids, int64_t experts) {
  Groups groups{.token_shape = Shape(x.shape.begin(), x.shape.end() - 1),
                .slots_per_token = ids.rank() == x.rank() ? ids.width() : 1,
                .experts = experts,
                .known = std::ranges::all_of(ids.data, &Number::is_exact)};
  groups.row_of_slot.assign(ids.data.size(), -1);
  if (!groups.known) return groups;
  for (Number id : ids.data) {
    if (id.integer < -1 || id.integer > experts) return BadInput("an expert id is out of range");
  }
  for (int64_t expert = 0; expert < experts; ++expert) {
    for (int64_t slot = 0; slot < ids.data.size(); ++slot) {
      if (ids.data[slot].integer != expert) continue;
      groups.row_of_slot[slot] = groups.expert_of_row.size();
      groups.expert_of_row.push_back(expert);
    }
  }
  return groups;
}

// `tokens` holds `width` values for each token.
Array SortedRows(const Array& tokens, int64_t width, const Groups& groups) {
  const int64_t slots = groups.row_of_slot.size();
  const Number spare = groups.known ? Number::Integer(0) : Number::Unknown();
  Array rows{tokens.dtype, {slots, width}, Numbers(slots * width, spare)};
  for (int64_t slot = 0; slot < slots; ++slot) {
    if (groups.row_of_slot[slot] < 0) continue;
    std::copy_n(tokens.data.begin() + slot / groups.slots_per_token * width, width,
                rows.data.begin() + groups.row_of_slot[slot] * width);
  }
  return rows;
}

// With one rank, a map only renumbers the experts.
absl::StatusOr<Groups> SortByPlace(const Array& x, Array ids, int64_t experts, const Array& map) {
  TJ_RETURN_IF_ERROR(SortSlots(x, ids, experts).status());
  for (Number& id : ids.data) {
    if (!id.is_exact() || id.integer == -1) continue;
    id = Number::Integer(std::ranges::find(map.data, id.integer, &Number::integer) -
                         map.data.begin());
  }
  TJ_ASSIGN_OR_RETURN(Groups groups, SortSlots(x, ids, map.width()));
  groups.sharded = true;
  return groups;
}

Results Dispatch(const Arguments& args) {
  const Array& x = args.Get("x");
  const Array& ids = args.Get("ids");
  const int64_t experts = args.Integer("experts");
  const Array* map = args.Find("map");
  TJ_ASSIGN_OR_RETURN(Groups groups,
                      map ? SortByPlace(x, ids, experts, *map) : SortSlots(x, ids, experts));
  Values results{SortedRows(Rounded(x), x.width(), groups)};
  if (const Array* scale = args.Find("scale")) results.push_back(SortedRows(*scale, 1, groups));
  results.push_back(groups);
  return results;
}

Results Grouping(const Arguments& args) {
  Groups groups{.experts = args.Get("sizes").width()};
  for (int64_t expert = 0; const Number& size : args.Get("sizes").data) {
    groups.expert_of_row.insert(groups.expert_of_row.end(), size.integer, expert++);
  }
  return Values{groups};
}

Results Combine(const Arguments& args) {
  const Groups& groups = args.Get<Groups>("groups");
  const Array* weights = args.Find("weights");
  const DType dtype = Promote({args.Find("rows"), weights});
  const auto operand = [&](const Array& a) { return FormatOf(dtype).is_float() ? AsFloats(a) : a; };
  const Array rows = operand(groups.sharded ? Rounded(args.Get("rows")) : args.Get("rows"));
  const Numbers slot_weights =
      weights ? operand(*weights).data : Numbers(groups.row_of_slot.size(), Number::Integer(1));

  const Shape flat = {Count(groups.token_shape), rows.width()};
  Array y = Array::Generate(dtype, flat, [&](const Shape& index) {
    if (!groups.known) return Number::Unknown();
    Numbers terms;
    Numbers factors;
    for (int64_t i = 0; i < groups.slots_per_token; ++i) {
      const int64_t slot = index[0] * groups.slots_per_token + i;
      if (groups.row_of_slot[slot] < 0) continue;
      terms.push_back(rows.row(groups.row_of_slot[slot])[index[1]]);
      factors.push_back(slot_weights[slot]);
    }
    return Dot(dtype, terms, factors);
  });
  y.shape = groups.token_shape;
  y.shape.push_back(rows.width());
  return Values{y};
}

Results GroupSizes(const Arguments& args) {
  const Groups& groups = args.Get<Groups>("groups");
  return Values{Array::Generate(DType::kI32, {groups.experts}, [&](const Shape& index) {
    if (!groups.known) return Number::Unknown();
    return Number::Integer(std::ranges::count(groups.expert_of_row, index[0]));
  })};
}

Results SumOverOneRank(const Arguments& args) { return Values{args.Get("x")}; }

}  // namespace

Ops ExpertOps() {
  return {{"route", Route},     {"dispatch", Dispatch},      {"grouping", Grouping},
          {"combine", Combine}, {"group_sizes", GroupSizes}, {"allreduce", SumOverOneRank}};
}

}  // namespace tilejit::reference
