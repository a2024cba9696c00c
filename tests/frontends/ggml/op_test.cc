#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <functional>
#include <iterator>
#include <random>
#include <thread>
#include <vector>

#include "gmock/gmock.h"

#include "tilejit/ggml.hpp"

namespace tilejit::ggml {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsNan;

constexpr int kHidden = 512, kInner = 256, kExperts = 5, kSlots = 2;

class GgmlOp : public testing::Test {
 protected:
  ggml_tensor* Random(ggml_type type, int64_t columns, int64_t rows, int64_t matrices = 1) {
    ggml_tensor* tensor = ggml_new_tensor_3d(c_, type, columns, rows, matrices);
    std::vector<float> values(ggml_nelements(tensor));
    for (float& value : values) value = std::normal_distribution<float>(0, 0.2)(random_);
    ggml_quantize_chunk(type, values.data(), tensor->data, 0, rows * matrices, columns, nullptr);
    return tensor;
  }

  // A strided view, as llama.cpp's are.
  ggml_tensor* Route(int tokens) {
    return ggml_argsort_top_k(c_, Random(GGML_TYPE_F32, kExperts, tokens), kSlots);
  }

  std::vector<float> Compute(ggml_tensor* y, int threads) {
    ggml_cgraph* graph = ggml_new_graph(c_);
    ggml_build_forward_expand(graph, y);
    EXPECT_EQ(ggml_graph_compute_with_ctx(c_, graph, threads), GGML_STATUS_SUCCESS);
    return {ggml_get_data_f32(y), ggml_get_data_f32(y) + ggml_nelements(y)};
  }

  static double Error(const std::vector<float>& actual, const std::vector<float>& expected) {
    EXPECT_EQ(actual.size(), expected.size());
    double difference = 0, norm = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
      difference += std::pow(actual.at(i) - expected[i], 2);
      norm += std::pow(expected[i], 2);
    }
    return std::sqrt(difference / norm);
  }

  const Engine engine_{{.fallback = false, .disk_cache = false}};
  const ggml_context_ptr context_{ggml_init({.mem_size = 64 << 20})};
  ggml_context* const c_ = context_.get();
  std::mt19937 random_;
};

class GgmlExperts : public GgmlOp, public testing::WithParamInterface<ggml_type> {};

TEST_P(GgmlExperts, MatchMulMatId) {
  ggml_tensor* gate = Random(GetParam(), kHidden, kInner, kExperts);
  ggml_tensor* up = Random(GetParam(), kHidden, kInner, kExperts);
  ggml_tensor* down = Random(GetParam(), kInner, kHidden, kExperts);
  Op op(engine_, experts_graph(gate, up, down));
  for (const auto& [tokens, threads] : {std::pair(1, 2), {8, 1}, {9, 3}}) {
    ggml_tensor* x = Random(GGML_TYPE_F32, kHidden, tokens);
    ggml_tensor* ids = Route(tokens);
    ggml_tensor* weights = Random(GGML_TYPE_F32, kSlots, tokens);
    ggml_tensor* y = nullptr;
    ASSERT_STREQ(op.add(c_, {x, ids, weights, gate, up, down}, &y).message(), "");

    x = ggml_reshape_3d(c_, x, kHidden, 1, tokens);
    ggml_tensor* h =
        ggml_swiglu_split(c_, ggml_mul_mat_id(c_, gate, x, ids), ggml_mul_mat_id(c_, up, x, ids));
    ggml_tensor* rows = ggml_mul(c_, ggml_mul_mat_id(c_, down, h, ids),
                                 ggml_reshape_3d(c_, weights, 1, kSlots, tokens));
    ggml_tensor* expected = ggml_sum_rows(c_, ggml_cont(c_, ggml_transpose(c_, rows)));
    // Each side rounds its activations to int8 twice, and not at the very same scales.
    EXPECT_LT(Error(Compute(y, threads), Compute(expected, 1)), 4.0 / 127) << tokens;
    EXPECT_TRUE(op.take_failure().ok());
  }
  EXPECT_EQ(op.function().counters().calls, 3);
}

INSTANTIATE_TEST_SUITE_P(Types, GgmlExperts,
                         testing::Values(GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q4_K,
                                         GGML_TYPE_Q6_K, GGML_TYPE_MXFP4, GGML_TYPE_F16),
                         [](const auto& info) { return ggml_type_name(info.param); });

// The quantized types that both libraries have.
std::vector<ggml_type> SharedTypes() {
  std::vector<ggml_type> types;
  for (const auto& [theirs, ours] : detail::kTypes) {
    const auto type = static_cast<ggml_type>(theirs);
    if (theirs < GGML_TYPE_COUNT && (ggml_is_quantized(type) || ours == e4m3))
      types.push_back(type);
  }
  return types;
}

class GgmlType : public GgmlOp, public testing::WithParamInterface<ggml_type> {
 protected:
  // Random bytes reach codes that ggml's quantizers never write, and take less time than those do.
  // A block is drawn again until ggml decodes it to values of order 1, which go to `values`.
  ggml_tensor* RandomBlocks(int64_t columns, int64_t rows, std::vector<float>& values) {
    ggml_tensor* tensor = ggml_new_tensor_2d(c_, GetParam(), columns, rows);
    const ggml_type_traits& traits = *ggml_get_type_traits(GetParam());
    std::vector<float> block(traits.blck_size);
    for (auto* bytes = static_cast<uint8_t*>(tensor->data); values.size() < columns * rows;) {
      std::generate_n(bytes, traits.type_size, std::ref(random_));
      traits.to_float(bytes, block.data(), traits.blck_size);
      if (!std::ranges::all_of(block, [](float value) { return std::abs(value) < 8; }) ||
          std::ranges::all_of(block, [](float value) { return std::abs(value) < 0.5; })) {
        continue;
      }
      values.insert(values.end(), block.begin(), block.end());
      bytes += traits.type_size;
    }
    return tensor;
  }
};

TEST_P(GgmlType, IsDecodedAndMultipliedAsInGgml) {
  std::vector<float> values;
  ggml_tensor* w = RandomBlocks(kHidden, 40, values);
  ggml_tensor* x = Random(GGML_TYPE_F32, kHidden, 3);
  ggml_tensor* y = nullptr;

  Graph decode;
  decode.output("y", cast(decode.weight("w", detail::DTypeOf(w), {40, kHidden}), f32));
  Op decoder(engine_, decode);
  ASSERT_STREQ(decoder.add(c_, {w}, &y).message(), "");
  EXPECT_EQ(Compute(y, 2), values);

  Graph multiply;
  const Value left = multiply.input("x", f32, {3, kHidden});
  const Value right = multiply.weight("w", detail::DTypeOf(w), {40, kHidden});
  multiply.output("y", linear(left, right, "quantize_x"_a = ggml_is_quantized(w->type)));
  Op matmul(engine_, multiply);
  ASSERT_STREQ(matmul.add(c_, {x, w}, &y).message(), "");
  // Each side rounds its activations to int8 once.
  EXPECT_LT(Error(Compute(y, 2), Compute(ggml_mul_mat(c_, w, x), 1)), 2.0 / 127);
}

INSTANTIATE_TEST_SUITE_P(Types, GgmlType, testing::ValuesIn(SharedTypes()),
                         [](const auto& info) { return ggml_type_name(info.param); });

TEST_F(GgmlOp, ServesManyNodesOfAnyGraphAndStartsNoThread) {
  const auto count_threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  Op op(engine_, Graph("input x: f32[n, n]\noutput y = tanh(linear(x, x))"));
  ggml_tensor* y = Random(GGML_TYPE_F32, 200, 200);
  ggml_tensor* expected = y;
  for (int layer = 0; layer < 3; ++layer) {
    ASSERT_TRUE(op.add(c_, {y}, &y).ok());
    expected = ggml_tanh(c_, ggml_mul_mat(c_, expected, expected));
  }
  const std::vector<float> values = Compute(expected, 2);
  const auto ggmls = count_threads();
  EXPECT_LT(Error(Compute(y, 2), values), 1e-5);
  EXPECT_LE(count_threads(), ggmls);
}

TEST_F(GgmlOp, ServesComputationsThatRunAtOnce) {
  Op op(engine_, Graph("input x: f32[n, n]\noutput y = linear(x, x)"));
  std::vector<std::function<void()>> computations;
  for (int i = 0; i < 2; ++i) {
    ggml_tensor* x = Random(GGML_TYPE_F32, 200, 200);
    ggml_tensor* y = nullptr;
    ASSERT_TRUE(op.add(c_, {x}, &y).ok());
    ggml_cgraph* graph = ggml_new_graph(c_);
    ggml_build_forward_expand(graph, y);
    computations.emplace_back([graph, y, expected = Compute(ggml_mul_mat(c_, x, x), 1)] {
      ggml_cplan plan = ggml_graph_plan(graph, 2, nullptr);
      std::vector<uint8_t> work(plan.work_size);
      plan.work_data = work.data();
      for (int repeat = 0; repeat < 20; ++repeat) {
        ggml_graph_compute(graph, &plan);
        const float* values = ggml_get_data_f32(y);
        ASSERT_LT(Error({values, values + expected.size()}, expected), 1e-5);
      }
    });
  }
  std::vector<std::jthread>(computations.begin(), computations.end()).clear();
  EXPECT_STREQ(op.take_failure().message(), "");
}

TEST_F(GgmlOp, NamesWhatItCannotRun) {
  ggml_tensor* w = Random(GGML_TYPE_Q8_0, 64, 64, kExperts);
  ggml_tensor* x = Random(GGML_TYPE_F32, 64, 3);
  ggml_tensor* ids = ggml_set_zero(ggml_new_tensor_2d(c_, GGML_TYPE_I32, kSlots, 3));
  ggml_tensor* weights = Random(GGML_TYPE_F32, kSlots, 3);
  ggml_tensor* y = nullptr;
  ggml_tensor* other = ggml_new_tensor_3d(c_, GGML_TYPE_F64, 64, 64, kExperts);
  EXPECT_THAT(
      Op(engine_, experts_graph(w, w, other)).add(c_, {x, ids, weights, w, w, other}, &y).message(),
      HasSubstr("'down' is f64"));
  Op op(engine_, experts_graph(w, w, w));
  EXPECT_THAT(op.add(c_, {x, ids}, &y).message(), HasSubstr("one tensor for each input"));
  EXPECT_THAT(op.add(c_, {w, ids, weights, w, w, w}, &y).message(), HasSubstr("'x' has more axes"));
  EXPECT_EQ(y, nullptr);

  ASSERT_TRUE(op.add(c_, {x, ids, weights, w, w, w}, &y).ok());
  ggml_set_i32_1d(ids, 4, 77);
  EXPECT_THAT(Compute(y, 2), Each(IsNan()));
  EXPECT_THAT(op.take_failure().message(), HasSubstr("77"));
  ggml_set_i32_1d(ids, 4, 1);
  EXPECT_THAT(Compute(y, 2), Each(testing::Not(IsNan())));
  EXPECT_TRUE(op.take_failure().ok());

  w->extra = w;  // As a buffer that repacks would set it.
  EXPECT_THAT(Compute(y, 2), Each(IsNan()));
  EXPECT_THAT(op.take_failure().message(), HasSubstr("'gate' is repacked"));
}

}  // namespace
}  // namespace tilejit::ggml
