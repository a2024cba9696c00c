// The plug-in's results, against those of ggml's CPU back end.

#include <ggml-backend-impl.h>

#include "tests/frontends/ggml/decoder.h"

namespace tilejit::ggml::test {
namespace {

constexpr ggml_type kF32 = GGML_TYPE_F32, kI32 = GGML_TYPE_I32;

class GgmlDecoder : public GgmlBackend {
 protected:
  void ExpectSameSteps(const Decoder& decoder, double tolerance) {
    ExpectSame(decoder.Step(0, 5), tolerance);
    ExpectSame(decoder.Step(5, 1), tolerance);
    EXPECT_EQ(ggml_backend_sched_get_n_splits(ours_.scheduler.get()), 1);
  }
};

TEST_F(GgmlDecoder, RunsInOneSplit) { ExpectSameSteps({}, kHalf); }

TEST_F(GgmlDecoder, RunsWithoutFlashAttention) {
  ExpectSameSteps({.layers = 1, .flash = false, .biased = true}, kHalf);
}

TEST_F(GgmlDecoder, RunsOnPackedWeightsAndAQuantizedCache) {
  ExpectSameSteps({.weights = GGML_TYPE_Q4_K, .cache = GGML_TYPE_Q8_0, .layers = 1}, kQuantized);
}

TEST_F(GgmlDecoder, RunsOnMergedExpertsWithBiasesAndACacheOfBf16) {
  constexpr ggml_type kBf16 = GGML_TYPE_BF16;
  ExpectSameSteps({.weights = kBf16, .cache = kBf16, .layers = 1, .biased = true, .merged = true},
                  1e-2);
}

// The counts of tokens include those of the slots, the experts and the heads.
TEST_F(GgmlDecoder, LayersAndBatchesOfASizeClassShareTheirCode) {
  ours_.Run(Decoder{.layers = 1}.Step(0, 7));
  stock_.Run(Decoder{.layers = 1}.Step(0, 7));
  const double compiles = Metric("tilejit_compiles_total");
  const Decoder decoder{.layers = 3};
  for (int past = 0; const int tokens : {2, 3, 6, 8, 16}) {
    ExpectSame(decoder.Step(std::exchange(past, past + tokens), tokens), kHalf);
  }
  EXPECT_EQ(Metric("tilejit_compiles_total"), compiles);
}

TEST_F(GgmlDecoder, AnEvaluationCallbackSeesItsOpsAndTheirOperands) {
  const auto record = [](ggml_tensor* node, bool asks, void* seen) {
    if (asks) return node->op == GGML_OP_MUL_MAT_ID || node->op == GGML_OP_ROPE;
    for (const ggml_tensor* tensor : {node, node->src[node->op == GGML_OP_MUL_MAT_ID]}) {
      std::ranges::copy(Host::Read(tensor), back_inserter(*static_cast<std::vector<float>*>(seen)));
    }
    return true;
  };
  std::vector<float> ours, stock;
  ggml_backend_sched_set_eval_callback(ours_.scheduler.get(), record, &ours);
  ggml_backend_sched_set_eval_callback(stock_.scheduler.get(), record, &stock);
  ExpectSame(Decoder{.layers = 1}.Step(0, 4), kHalf);
  EXPECT_THAT(ours, testing::SizeIs(testing::Gt(0)));
  EXPECT_LT(RelativeError(ours, stock), kHalf);
}

// The router's matmul, its softmax and top-k, the shares, the sort by expert and its table of
// tasks, gate with up, down, and the sum. Unsorting the rows, or a second sort, would be more.
TEST_F(GgmlBackend, TheExpertsAreFused) {
  for (const bool merged : {false, true}) {
    const Decoder decoder{.biased = merged, .merged = merged};
    const double calls = Metric("tilejit_calls_total"), launches = Metric("tilejit_launches_total");
    ExpectSame([&](Host& h) {
      return decoder.Experts(h, std::to_string(merged), h.Input({Decoder::kHidden, 9}));
    });
    EXPECT_EQ(Metric("tilejit_calls_total") - calls, 1);
    EXPECT_LE(Metric("tilejit_launches_total") - launches, 8);
  }
}

TEST_F(GgmlBackend, TheExpertsTakeAnAdapter) {
  ExpectSame([](Host& h) {
    return Decoder{.adapted = true}.Experts(h, "", h.Input({Decoder::kHidden, 4}));
  });
}

TEST_F(GgmlBackend, SortedRowsMayBeUsedInAnyWay) {
  const auto rows = [](Host& h) {
    ggml_tensor* ids = h.Input<int32_t>(kI32, {3, 2}, {5, -1, 0, -1, 2, 5});
    return Decoder{.biased = true}.ExpertRows(h, "", h.Input({Decoder::kHidden, 2}), ids);
  };
  ExpectSame(rows);
  // An empty slot's row is no longer 0.
  ExpectSame([&](Host& h) { return Decoder::SumOfSlots(h, ggml_scale_bias(h.c, rows(h), 2, 1)); });
  // Not all of the slots.
  ExpectSame([&](Host& h) {
    ggml_tensor* all = rows(h);
    return Decoder::SumOfSlots(
        h, ggml_view_3d(h.c, all, all->ne[0], 2, 2, all->nb[1], all->nb[2], all->nb[1]));
  });
  // Under other ids.
  ExpectSame([&](Host& h) {
    ggml_tensor* ids = h.Input<int32_t>(kI32, {3, 2}, {1, 0, 1, 0, 0, 1});
    return ggml_mul_mat_id(h.c, h.Weight("again", kF32, {Decoder::kHidden, 8, 2}), rows(h), ids);
  });
}

TEST_F(GgmlBackend, ViewsOfComputedValues) {
  struct View {
    std::array<int64_t, 3> ne;
    std::array<size_t, 3> steps;  // Two strides, and the offset.
  };
  // Of [12, 4, 5]. No slices give the last two, which overlap or straddle rows.
  for (const View& view : std::vector<View>{{{4, 4, 5}, {12, 48, 8}},
                                            {{6, 2, 3}, {24, 48, 54}},
                                            {{12, 5, 4}, {48, 12, 0}},
                                            {{1, 4, 5}, {12, 48, 7}},
                                            {{12, 7, 2}, {5, 50, 0}},
                                            {{12, 3, 5}, {12, 48, 6}}}) {
    ExpectSame([&](Host& h) {
      ggml_tensor* x = ggml_sqr(h.c, h.Input({12, 4, 5}));
      x = ggml_view_3d(h.c, x, view.ne[0], view.ne[1], view.ne[2], 4 * view.steps[0],
                       4 * view.steps[1], 4 * view.steps[2]);
      return ggml_scale(h.c, ggml_cont(h.c, ggml_permute(h.c, x, 1, 2, 0, 3)), 3);
    });
  }
}

// The allocator gives the result the memory of `x`, which the stage has yet to read.
TEST_F(GgmlBackend, AResultMayTakeAnOperandsMemory) {
  const auto two_layers = [](Host& h) {
    ggml_tensor* x = ggml_mul_mat(h.c, h.Weight("first", kF32, {64, 96}), h.Input({64, 40}));
    return ggml_mul_mat(h.c, h.Weight("second", kF32, {96, 32}), x);
  };
  ExpectSame(two_layers);
  EXPECT_EQ(ggml_graph_node(ours_.graph, 1)->data, ggml_graph_node(ours_.graph, 0)->src[1]->data);
}

TEST_F(GgmlBackend, WritesInPlaceKeepTheirOrder) {
  const auto step = [](Host& h) {
    ggml_tensor* state = h.Cache("state", kF32, {8, 3});
    ggml_tensor* before = ggml_scale(h.c, state, 2);
    h.Expand(before);
    ggml_tensor* row = ggml_view_1d(h.c, state, 8, state->nb[1]);
    h.Expand(ggml_cpy(h.c, ggml_add(h.c, h.Input({8}), row), row));
    ggml_tensor* sum = ggml_add(h.c, before, state);
    h.Expand(ggml_sqr_inplace(h.c, sum));
    return ggml_sub(h.c, sum, before);
  };
  ExpectSame(step);
  ExpectSame(step);
}

TEST_F(GgmlBackend, ElementwiseAndRowOps) {
  ExpectSame(
      [](Host& h) {
        ggml_tensor *x = h.Input({24, 3, 2}), *sum = x;
        for (const auto op : {ggml_abs,       ggml_neg,        ggml_sgn,        ggml_step,
                              ggml_floor,     ggml_ceil,       ggml_exp,        ggml_tanh,
                              ggml_relu,      ggml_sigmoid,    ggml_silu,       ggml_softplus,
                              ggml_gelu,      ggml_gelu_erf,   ggml_gelu_quick, ggml_hardsigmoid,
                              ggml_hardswish, ggml_sin,        ggml_cos,        ggml_cumsum,
                              ggml_mean,      ggml_geglu,      ggml_reglu,      ggml_swiglu_swapped,
                              ggml_geglu_erf, ggml_geglu_quick}) {
          sum = ggml_add(h.c, sum, op(h.c, x));
        }
        for (const auto op : {ggml_norm, ggml_l2_norm}) sum = ggml_add(h.c, sum, op(h.c, x, 0.1));
        return ggml_add(h.c, sum, ggml_log(h.c, ggml_sqrt(h.c, ggml_exp(h.c, x))));
      },
      2e-4);  // ggml looks GELU up in a table of f16.
}

// DeepSeek-V3 keeps each token's best groups of experts like this.
TEST_F(GgmlBackend, RowsOfBatchesAreGatheredAndScattered) {
  ExpectSame([](Host& h) {
    ggml_tensor* groups = ggml_mul(h.c, h.Input({4, 5, 3}), h.Weight("w", kF32, {4}));
    ggml_tensor* sums = ggml_reshape_2d(h.c, ggml_sum_rows(h.c, groups), 5, 3);
    ggml_tensor* best = ggml_argsort_top_k(h.c, sums, 2);
    ggml_tensor* kept = ggml_get_rows(h.c, groups, best);
    ggml_tensor* all = ggml_set_rows(h.c, ggml_fill(h.c, groups, -9), kept, best);
    ggml_tensor* order = ggml_cast(h.c, ggml_argsort(h.c, sums, GGML_SORT_ORDER_ASC), kF32);
    order = ggml_repeat_4d(h.c, ggml_reshape_3d(h.c, order, 1, 5, 3), 4, 5, 6, 1);
    return ggml_concat(h.c, all, order, 2);
  });
}

TEST_F(GgmlBackend, ScaledRope) {
  ExpectSame([](Host& h) {
    ggml_tensor* factors = ggml_exp(h.c, h.Input({8}));
    return ggml_rope_ext(h.c, h.Input({24, 2, 3}), h.Input<int32_t>(kI32, {3}, {0, 7, 90}), factors,
                         16, 0, 256, 1e4, 0.25, 0.75, 1.2, 32, 1);
  });
}

TEST_F(GgmlBackend, RopeIsTakenUpToItsLimitAndDeclinedBeyond) {
  const auto rope = [](int dims) {
    return [dims](Host& h) {
      ggml_tensor* positions = h.Input<int32_t>(kI32, {2}, {0, 1});
      return ggml_rope(h.c, ggml_sqr(h.c, h.Input({dims, 1, 2})), positions, dims, 0);
    };
  };
  ExpectSame(rope(8192), kHalf);
  ExpectSame(rope(8194), kExact, {"ROPE"});
}

// Without ggml's graph allocator, no tensor's memory is reused, and the host may read any of them.
TEST_F(GgmlBackend, AnIntermediateInMemoryOfItsOwnIsStored) {
  const ggml_context_ptr context(ggml_init({.mem_size = 1 << 20, .no_alloc = true}));
  ggml_tensor* x = ggml_new_tensor_1d(context.get(), kF32, 2);
  ggml_tensor* squares = ggml_sqr(context.get(), x);
  ggml_cgraph* graph = ggml_new_graph(context.get());
  ggml_build_forward_expand(graph, ggml_neg(context.get(), squares));
  ggml_backend_t backend = ours_.backends[0].get();
  const ggml_backend_buffer_ptr buffer(ggml_backend_alloc_ctx_tensors(context.get(), backend));
  const float values[] = {3, -5};
  ggml_backend_tensor_set(x, values, 0, sizeof(values));
  ASSERT_EQ(ggml_backend_graph_compute(backend, graph), GGML_STATUS_SUCCESS);
  EXPECT_THAT(Host::Read(squares), testing::ElementsAre(9, 25));
}

#if GGML_BACKEND_API_VERSION >= 3
TEST_F(GgmlBackend, AttentionOverEachSequencesOwnCells) {
  ExpectSame(
      [](Host& h) {
        const ggml_fp16_t far = ggml_fp32_to_fp16(-2), never = ggml_fp32_to_fp16(-INFINITY);
        ggml_tensor* mask =
            h.Input<ggml_fp16_t>(GGML_TYPE_F16, {3, 1, 1, 2}, {0, far, 0, far, 0, never});
        ggml_tensor* cells = h.Input<int32_t>(kI32, {3, 2}, {4, 0, 2, 1, 4, -1});
        ggml_tensor* q = h.Input({32, 1, 6, 2});
        ggml_tensor* k = h.Input({32, 5, 2}, GGML_TYPE_F16);
        ggml_tensor* v = h.Input({32, 5, 2}, GGML_TYPE_F16);
        return ggml_flash_attn_ext_rows(h.c, q, k, v, mask, cells, 0.2, /*max_bias=*/8,
                                        /*softcap=*/1.5);
      },
      kHalf);
}

TEST_F(GgmlBackend, ACellThatIsListedTwiceIsAFailureAndNotAWrongResult) {
  ours_.Schedule([](Host& h) {
    ggml_tensor* cache = h.Input({32, 5}, GGML_TYPE_F16);
    return ggml_flash_attn_ext_rows(h.c, h.Input({32}), cache, cache, h.Input({3}, GGML_TYPE_F16),
                                    h.Input<int32_t>(kI32, {3}, {4, 0, 4}), 1, 0, 0);
  });
  EXPECT_EQ(ours_.Compute(), GGML_STATUS_FAILED);
}
#endif

}  // namespace
}  // namespace tilejit::ggml::test
