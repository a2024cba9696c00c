#include "tests/conformance/cases.h"

namespace tilejit::conformance {

std::vector<Case> ExpertCases() {
  return {
      {"route", {"f32 softmax", "bf16 softmax", "f16 sigmoid", "f32 sqrt_softplus"}, R"(
        input logits: $0[m, n]
        weights, ids = route(logits, k=4, score=$1)
        shares, best = route(logits, k=2, score=$1, renormalize=true, scale=2.5)
        output weights, ids, shares, best)"},
      {"route_of_ties", {"f32"}, R"(
        input tied: $0[m, 2, n]
        weights, ids = route(tied, k=3, score=sigmoid)
        output weights, ids)"},
      {"route_with_bias", {"f32 softmax", "bf16 sigmoid"}, R"(
        input logits: $0[m, n]
        input bias: f32[n]
        weights, ids = route(logits, k=3, score=$1, bias=bias, renormalize=true)
        output weights, ids)"},
      {"route_by_groups", {"f32 sigmoid", "f32 softmax"}, R"(
        input logits: $0[m, 24]
        input bias: f32[24]
        weights, ids = route(logits, k=5, score=$1, bias=bias, expert_groups=4, top_groups=2,
                             group_top=2)
        output weights, ids)"},
      {"dispatch", {"f32 i32", "f16 i64", "bf16 i32", "i8 i64", "u8 i32"}, R"(
        input wild: $0[m, n]
        input scale: f32[m, 1]
        input slots_of_7: $1[m, 3]
        rows, scales, groups = dispatch(wild, slots_of_7, experts=7, scale=scale)
        output rows, scales
        output sizes = group_sizes(groups))"},
      {"dispatch_to_many", {"i32"}, R"(
        input x: f32[m, 2]
        input slots_of_257: $0[m]
        rows, groups = dispatch(x, slots_of_257, experts=257)
        output rows
        output sizes = group_sizes(groups))"},
      // The rows of empty slots hold NaN or infinity here, and must be skipped.
      {"combine", {"f32 f32", "f16 f16", "bf16 f32", "i8 f32", "f32 i8", "i32 i16"}, R"(
        input x: $0[m, n]
        input slots_of_4: i32[m, 3]
        input spiked: $1[m, 3]
        rows, groups = dispatch(x, slots_of_4, experts=4)
        output y = combine(100 / rows, groups, spiked)
        output plain = combine(rows, groups))"},
      {"experts_of_ranks", {"f32"}, R"(
        input vector: $0[n]
        input ids_of_3: i32[2]
        input batch: $0[2, m, n]
        input slots_of_3: i64[2, m, 2]
        input weights: $0[2, m, 2]
        few, few_groups = dispatch(vector, ids_of_3, experts=3)
        rows, groups = dispatch(batch, slots_of_3, experts=3)
        output y1 = combine(few, few_groups)
        output y3 = combine(rows * rows, groups, weights))"},
      // There are at least as many rows as the three sizes can add up to.
      {"grouping", {"bf16 i64", "i8 i16"}, R"(
        input x: $0[m, 40]
        input more: $0[24, 40]
        input ids_of_9: $1[3]
        weight w: $0[3, 21, 40]
        weight scale: f32[3, 21]
        groups = grouping(ids_of_9)
        output y = linear(concat(x, more, axis=0), w, groups=groups, w_scale=scale, bias=scale)
        output sizes = group_sizes(groups))"},
      // These two on one rank. ranks_test.cc has several.
      {"sharded", {"f32 i32", "i8 i64"}, R"(
        input x: $0[m, n]
        input scale: f32[m, 1]
        input slots_of_5: i32[m, 3]
        input map_of_5: $1[1, 7]
        rows, scales, groups = dispatch(x, slots_of_5, experts=5, scale=scale, map=map_of_5)
        output rows
        output sizes = group_sizes(groups)
        output y = combine(rows * scales, groups))"},
      {"allreduce", {"f32", "bf16", "i8"}, R"(
        input wild: $0[m, n]
        output y = allreduce(wild))"},
      {"expert_layer", {"f32", "bf16"}, R"(
        input x: $0[m, k]
        input logits: f32[m, 6]
        weight gate: $0[6, n, k]
        weight up: $0[6, n, k]
        weight down: $0[6, k, n]
        weights, ids = route(logits, k=2, renormalize=true)
        rows, groups = dispatch(x, ids, experts=6)
        h = silu(linear(rows, gate, groups=groups)) * linear(rows, up, groups=groups)
        output y = combine(linear(h, down, groups=groups), groups, weights))"},
  };
}

}  // namespace tilejit::conformance
