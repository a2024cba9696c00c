// The checks on a call's tensors.

#include <algorithm>
#include <random>
#include <set>

#include "engine/call/layout.h"
#include "tests/engine/fake_backend.h"

namespace tilejit::engine {
namespace {

using absl::StatusCode;
using ir::DType;
using test::FailsWith;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

auto IsBad(const std::string& text) { return FailsWith(StatusCode::kInvalidArgument, text); }

class ValidationTest : public EngineTest {
 protected:
  // Runs the call, which must fail before it compiles or writes anything.
  absl::Status Failure(const CallContext& context = {}) {
    const absl::Status status = function_->Run({x_, w_}, {y_, z_}, context);
    EXPECT_EQ(fake_.compiles, 0);
    EXPECT_THAT(memory_, ::testing::Each(7));
    return status;
  }

  const std::unique_ptr<Function> function_ = Make(
      "input x: f32[tokens, hidden]\nweight w: f32[2*inner, hidden]\n"
      "output y = linear(x, w), z = -x");
  std::vector<float> memory_ = std::vector<float>(400, 7);
  Tensor x_ = F32(&memory_[0], {3, 4});
  Tensor w_ = F32(&memory_[100], {6, 4});
  Tensor y_ = F32(&memory_[200], {3, 6});
  Tensor z_ = F32(&memory_[300], {3, 4});
};

TEST_F(ValidationTest, InfersTheOutputsWithoutDataOrCode) {
  ASSERT_OK_AND_ASSIGN(const auto types,
                       function_->InferOutputs({F32(nullptr, {5, 4}), F32(nullptr, {6, 4})}));
  EXPECT_THAT(types, ElementsAre(TensorType{DType::kF32, {5, 6}}, TensorType{DType::kF32, {5, 4}}));
  EXPECT_EQ(fake_.compiles, 0);
}

TEST_F(ValidationTest, Counts) {
  EXPECT_THAT(function_->Run({x_}, {y_, z_}),
              IsBad("has 2 inputs, but the call gives 1; pass, in this order: x, w"));
  EXPECT_THAT(function_->Run({x_, w_}, {}), IsBad("has 2 outputs, but the call gives 0"));
}

TEST_F(ValidationTest, InputTypesAndShapes) {
  w_.dtype = DType::kBF16;
  EXPECT_THAT(Failure(), IsBad("'w' is bf16[6, 4], but the graph declares f32[2*inner, hidden]; "
                               "convert the tensor to f32"));
  w_ = F32(w_.data, {6, 5});
  EXPECT_THAT(Failure(), IsBad("'w' has shape [6, 5], but the graph declares [2*inner, hidden], "
                               "where hidden = 4 (from 'x'); pass a tensor of that shape"));
  w_.shape = {4, 6};
  EXPECT_THAT(Failure(), IsBad("it looks transposed"));
  w_.shape = {4, 5};
  EXPECT_THAT(Failure(), Not(IsBad("transposed")));
  w_.shape = {5, 4};
  EXPECT_THAT(Failure(), IsBad("'w' has shape [5, 4], but the graph declares [2*inner, hidden]"));
  w_.shape = {24};
  EXPECT_THAT(Failure(), IsBad("'w' has shape [24]"));
  w_.shape = {-6, 4};
  EXPECT_THAT(Failure(), IsBad("no size may be negative"));
  w_.shape = {int64_t{1} << 62, 4};
  EXPECT_THAT(Failure(), IsBad("past the limit"));
}

TEST_F(ValidationTest, OutputTypesAndShapes) {
  y_.dtype = DType::kF16;
  EXPECT_THAT(Failure(), IsBad("output 'y' is f16[3, 6], but for these inputs the graph computes "
                               "f32[3, 6]"));
  y_ = F32(y_.data, {6, 3});
  EXPECT_THAT(Failure(), IsBad("output 'y' is f32[6, 3]"));
  y_ = F32(y_.data, {2, 3, 3}, {40, 10, 2});
  EXPECT_THAT(Failure(), IsBad("output 'y' is f32[2, 3, 3]"));
  y_.shape = {1, 1, 1, 3, 6};
  EXPECT_THAT(Failure(), IsBad("the highest rank is 4"));
}

TEST_F(ValidationTest, Strides) {
  w_.strides = {-4, 1};
  EXPECT_THAT(Failure(), IsBad("'w' has strides [-4, 1], but no stride may be negative"));
  w_.strides = {4};
  EXPECT_THAT(Failure(), IsBad("one stride for each axis"));
  w_.strides = {int64_t{1} << 61, 1};
  EXPECT_THAT(Failure(), IsBad("reach past any memory"));
}

TEST_F(ValidationTest, NullData) {
  w_.data = nullptr;
  EXPECT_THAT(Failure(), IsBad("'w' has shape [6, 4] but null data"));
  w_.sliced = true;
  EXPECT_THAT(Failure(), IsBad("'w' has shape [6, 4] but null data"));
  const void* const slices[6] = {x_.data, x_.data};
  w_.data = slices;
  EXPECT_THAT(Failure(), IsBad("slice 2 of 'w' is null"));
  EXPECT_OK(Make()->Run({F32(nullptr, {0, 4})}, {F32(nullptr, {0, 4})}));
}

TEST_F(ValidationTest, Overlaps) {
  EXPECT_THAT(Failure({.workspace = {{reinterpret_cast<std::byte*>(&memory_[311]), 64}}}),
              IsBad("the workspace overlaps 'z'"));
  z_.strides = {3, 1};
  EXPECT_THAT(Failure(), IsBad("output 'z' overlaps itself"));
  z_ = x_;
  z_.strides = {1, 3};
  EXPECT_THAT(Failure(), IsBad("output 'z' overlaps input 'x'"));
  z_.strides = {};
  z_.data = &memory_[217];
  EXPECT_THAT(Failure(), IsBad("output 'z' overlaps output 'y'"));
  z_.data = &memory_[300];
  const void* const slices[6] = {w_.data, w_.data, w_.data, w_.data, w_.data, &memory_[297]};
  w_ = {DType::kF32, {6, 4}, slices, {}, true};
  EXPECT_THAT(Failure(), IsBad("output 'z' overlaps input 'w'"));
  z_.sliced = true;
  EXPECT_THAT(Failure(), IsBad("only an input may be"));
}

TEST_F(ValidationTest, ACallThatIsNearlyTheLastOneIsStillChecked) {
  const auto twice = Make();
  const auto run_after_a_good_call = [&](absl::Span<const Tensor> inputs,
                                         absl::Span<const Tensor> outputs) {
    EXPECT_OK(twice->Run({x_}, {z_}));
    return twice->Run(inputs, outputs);
  };
  const std::pair<void (*)(Tensor&), std::string> faults[] = {
      {[](Tensor& t) { t.dtype = DType::kF16; }, "f16[3, 4]"},
      {[](Tensor& t) { t.shape[1] = 5; }, "f32[3, 5]"},
      {[](Tensor& t) { t.strides.assign(2, -1); }, "negative"},
      {[](Tensor& t) { t.device.kind = Device::kAscend; }, "Ascend"},
      {[](Tensor& t) { t.data = nullptr; }, "null data"}};
  for (const auto& [spoil, cause] : faults) {
    for (int which : {0, 1}) {
      Tensor both[] = {x_, z_};
      spoil(both[which]);
      EXPECT_THAT(run_after_a_good_call({both[0]}, {both[1]}).ToString(), HasSubstr(cause));
    }
  }
  EXPECT_THAT(run_after_a_good_call({x_}, {F32(static_cast<const float*>(x_.data) + 1, {3, 4})}),
              IsBad("overlaps input 'x'"));
  EXPECT_THAT(run_after_a_good_call({x_, z_}, {}), IsBad("the call gives 2"));
  EXPECT_THAT(run_after_a_good_call({x_}, {{z_.dtype, z_.shape, z_.data, {}, /*sliced=*/true}}),
              IsBad("only an input may be"));

  memory_[100] = 21;
  EXPECT_OK(run_after_a_good_call({F32(&memory_[100], {3, 4})}, {F32(&memory_[200], {3, 4})}));
  EXPECT_EQ(memory_[200], 42);
}

TEST_F(ValidationTest, DeviceMemoryIsRefusedAndNeverFallsBack) {
  options_.allow_fallback = true;
  x_.device = {Device::kAscend, 2};
  EXPECT_THAT(Make()->Run({x_}, {z_}),
              FailsWith(StatusCode::kUnimplemented, "'x' is on Ascend device 2"));
}

TEST_F(ValidationTest, BindsDimensionsFromSomeTensors) {
  Dims dims(function_->graph());
  ASSERT_OK(dims.Bind(1, DType::kF32, {6, 4}));
  EXPECT_THAT(dims.InputShape(0), IsBad("dimension 'tokens', which has no value"));
  EXPECT_THAT(dims.Set("token", 9), IsBad("did you mean 'tokens'?"));
  EXPECT_THAT(dims.Set("tokens", -1), IsBad("cannot be -1"));
  EXPECT_THAT(dims.Set("inner", 6), IsBad("both 3 and 6"));
  ASSERT_OK(dims.Set("tokens", 9));
  ASSERT_OK_AND_ASSIGN(const Extents shape, dims.InputShape(0));
  EXPECT_THAT(shape, ElementsAre(9, 4));
}

TEST_F(ValidationTest, ASumIsCheckedEvenIfItsNamesComeLater) {
  const auto function = Make("input s: f32[a + b]\ninput p: f32[a, b]\noutput y = -s");
  EXPECT_OK(function->InferOutputs({F32(nullptr, {5}), F32(nullptr, {2, 3})}));
  EXPECT_THAT(function->InferOutputs({F32(nullptr, {6}), F32(nullptr, {2, 3})}),
              IsBad("where a = 2 (from 'p') and b = 3 (from 'p')"));
}

TEST_F(ValidationTest, Options) {
  EXPECT_THAT(Engine::Create({.threads = -1}), IsBad("cannot use -1 threads"));
  EXPECT_THAT(Engine::Create({.threads = 1'000'000}), IsBad("give 1 to 1024"));
  EXPECT_THAT(ParseTarget("gpu"), IsBad("choose one of cpu, eigen"));
}

// The address of each byte of each element.
std::multiset<const char*> BytesOf(const Tensor& tensor) {
  std::multiset<const char*> bytes;
  const int size = ByteSize(tensor.dtype);
  for (int64_t i = 0; i < tensor.shape[0] * tensor.shape[1] * size; ++i) {
    const int64_t row = i / size / tensor.shape[1], column = i / size % tensor.shape[1];
    bytes.insert(static_cast<const char*>(tensor.data) + i % size +
                 (row * tensor.strides[0] + column * tensor.strides[1]) * size);
  }
  return bytes;
}

TEST(LayoutTest, MissesNoOverlap) {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int64_t>(random() % limit); };
  const char memory[256] = {};
  const auto draw = [&] {
    return Tensor{below(2) ? DType::kI8 : DType::kI16,
                  {below(4), 1 + below(3)},
                  memory + below(24),
                  {below(13), below(5)}};
  };
  for (int round = 0; round < 30'000; ++round) {
    const Tensor a = draw(), b = draw();
    const auto a_bytes = BytesOf(a), b_bytes = BytesOf(b);
    const TensorLayout a_layout = *LayoutOf("a", a), b_layout = *LayoutOf("b", b);
    if (std::ranges::adjacent_find(a_bytes) != a_bytes.end()) {
      ASSERT_TRUE(MayOverlapItself(a_layout)) << round;
    }
    if (std::ranges::find_first_of(a_bytes, b_bytes) != a_bytes.end()) {
      ASSERT_TRUE(MayOverlap(a.data, a_layout, b.data, b_layout)) << round;
    }
  }
}

TEST(LayoutTest, AllowsNeighboursColumnsAndTransposes) {
  const float memory[100] = {};
  const TensorLayout dense = *LayoutOf("", F32(memory, {3, 4}));
  const TensorLayout columns = *LayoutOf("", F32(memory, {3, 4}, {8, 1}));
  EXPECT_FALSE(MayOverlap(memory, dense, memory + 12, dense));
  EXPECT_FALSE(MayOverlap(memory + 4, columns, memory, columns));
  EXPECT_FALSE(MayOverlapItself(columns));
  EXPECT_FALSE(MayOverlapItself(*LayoutOf("", F32(memory, {3, 4}, {1, 3}))));
}

TEST(LayoutTest, OnlyAStrideThatMattersAsksForASymbol) {
  const auto strided_axes = [](Extents shape, Extents strides) {
    return LayoutOf("", F32(nullptr, std::move(shape), std::move(strides)))->storage.strided_axes;
  };
  EXPECT_EQ(strided_axes({2, 3, 4}, {12, 4, 1}), 0);
  EXPECT_EQ(strided_axes({2, 1, 4}, {4, -99, 1}), 0);
  EXPECT_EQ(strided_axes({0, 4}, {9, 2}), 0);
  EXPECT_EQ(strided_axes({2, 3, 4}, {15, 5, 1}), 0b010);
  EXPECT_EQ(strided_axes({3, 4}, {1, 3}), 0b11);
}

}  // namespace
}  // namespace tilejit::engine
