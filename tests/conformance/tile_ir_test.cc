// The same hand-written tile IR on the CPU and on the simulators, so that an op cannot come to mean
// one thing in one compiler and another in the other.

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

#include "backends/ascend/ascend_backend.h"
#include "backends/ascend/compile/compile.h"
#include "backends/ascend/program/text.h"
#include "backends/cpu/jit/loader.h"
#include "backends/cpu/jit/machine_code.h"
#include "ir/support/status.h"
#include "ir/tile/text.h"
#include "ir/tile/verify.h"
#include "tests/conformance/fixture.h"
#include "tests/conformance/harness/keep_pto_ir.h"
#include "tests/conformance/harness/subject.h"
#include "tests/conformance/qemu/qemu_backend.h"
#include "tests/support/status_matchers.h"

namespace tilejit::conformance {
namespace {

using Code = absl::StatusOr<std::unique_ptr<LoadedCode>>;
using reference::Array;

Code LoadForAscend(const ir::tile::Module& module) {
  TJ_ASSIGN_OR_RETURN(const auto backend, ascend::MakeBackend(module.target, /*cores=*/2));
  TJ_ASSIGN_OR_RETURN(
      const ascend::Program program,
      ascend::compile::CompileModule(*ascend::FromName<ascend::Chip>(module.target), module));
  const std::string code = ascend::PrintProgram(program);
  TJ_RETURN_IF_ERROR(KeepPtoIr(code));
  return backend->Load(code);
}

Code LoadForCpu(const ir::tile::Module& module, absl::string_view level) {
  const auto qemu = absl::ConsumeSuffix(&level, "-qemu") ? MakeQemuBackend(level) : nullptr;
  TJ_ASSIGN_OR_RETURN(const cpu::Isa isa, qemu ? *cpu::FindIsa(level) : cpu::HostIsa(level));
  TJ_ASSIGN_OR_RETURN(const std::string object,
                      cpu::GenerateCode(module, isa, cpu::CodeForm::kObject));
  return qemu ? qemu->Load(object) : cpu::LoadObject(object);
}

Array Flat(const char* type, const std::vector<double>& values) {
  return Literal(*ir::ParseDType(type), {std::ssize(values)}, values);
}

// Element i is `element(i)`.
Array Tabulated(const char* type, int count, double (*element)(int)) {
  std::vector<double> values(count);
  for (int i = 0; i < count; ++i) values[i] = element(i);
  return Flat(type, values);
}

class SharedTileIrTest : public TargetTest {
 protected:
  // The inputs are the buffers a, b and c, and the output is y. A float of y that the kernel does
  // not write is NaN.
  absl::Status Gives(const std::string& body, const Arrays& inputs, const Array& wanted) const {
    std::string text =
        absl::StrCat("tile_ir ", target().is_ascend() ? target().name : "cpu", "\nkernel k {\n");
    std::vector<StoredTensor> stored;
    std::vector<Buffer> buffers;
    const auto add = [&](char name, const Array& array, const char* access, StoredTensor tensor) {
      absl::StrAppend(&text, "buffer ", std::string(1, name), ": ", ir::Name(array.dtype), access);
      buffers.push_back({const_cast<void*>(stored.emplace_back(std::move(tensor)).view().data),
                         array.width() * ir::ByteSize(array.dtype)});
    };
    for (const Array& input : inputs) {
      add("abc"[stored.size()], input, " in\n", StoredTensor::Input(input, Layout::kDense));
    }
    add('y', wanted, " out\n",
        StoredTensor::Output({wanted.dtype, {wanted.width()}}, Layout::kDense));
    absl::StrAppend(&text, body, "\n}\n");

    TJ_ASSIGN_OR_RETURN(const ir::tile::Module module, ir::tile::ParseModule(text, "test.tile"));
    TJ_RETURN_IF_ERROR(ir::tile::Verify(module));
    TJ_ASSIGN_OR_RETURN(const auto code, target().is_ascend()
                                             ? LoadForAscend(module)
                                             : LoadForCpu(module, target().options.cpu_isa));
    const int64_t tasks = ir::Plan::Launch{.grid = module.kernels[0].grid}.TaskCount({});
    const GuardedBytes scratch(code->scratch_bytes());
    SerialPool pool;
    int64_t cycles = 0;
    TJ_RETURN_IF_ERROR(
        code->Launch({0, tasks, buffers, {}, &pool, scratch.bytes().data(), &cycles}));
    return Compare(stored.back().Read(), wanted);
  }

  // Applies one op to rows of 8.
  absl::Status RowGives(const std::string& op, const Arrays& inputs, const Array& wanted) const {
    std::string body;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::string name(1, "abc"[i]);
      absl::StrAppend(&body, "%", name, " = load ", name,
                      "[0] strides(0, 1) : ", ir::Name(inputs[i].dtype), "[1, 8] vec nd\n");
    }
    absl::StrAppend(&body, "%y = ", op, " : ", ir::Name(wanted.dtype), "[1, 8] vec nd\n",
                    "store y[0] strides(0, 1), %y");
    return Gives(body, inputs, wanted);
  }
};

std::vector<Target> CompilingTargets() {
  std::vector<Target> targets = Targets();
  std::erase_if(targets,
                [](const Target& t) { return t.options.target == engine::Target::kEigen; });
  return targets;
}

INSTANTIATE_TEST_SUITE_P(Conformance, SharedTileIrTest, testing::ValuesIn(CompilingTargets()),
                         [](const auto& info) { return info.param.name; });

TEST_P(SharedTileIrTest, AnIotaMayBeAColumn) {
  EXPECT_OK(Gives("%y = iota 5 : i32[4, 1] vec nd\nstore y[0] strides(1, 0), %y", {},
                  Flat("i32", {5, 6, 7, 8})));
}

TEST_P(SharedTileIrTest, BitOps) {
  for (const char* type : {"i32", "i16"}) {
    const Arrays inputs = {Flat(type, {12, 0, -1, -1, 0x5555, -32768, 255, -8}),
                           Flat(type, {10, 0, 0, -1, 0x0FF0, 32767, 256, 13})};
    EXPECT_OK(RowGives("map and %a, %b", inputs, Flat(type, {8, 0, 0, -1, 0x0550, 0, 0, 8})));
    EXPECT_OK(RowGives("map or %a, %b", inputs, Flat(type, {14, 0, -1, -1, 0x5FF5, -1, 511, -3})));
    EXPECT_OK(RowGives("map xor %a, %b", inputs, Flat(type, {6, 0, -1, 0, 0x5AA5, -1, 511, -11})));
  }
}

TEST_P(SharedTileIrTest, ShiftsCopyTheSignAndWrapTheirCount) {
  const Arrays words = {Flat("i32", {5, -5, 0x1234, 1, 7, -7, -2, 0x1p30}),
                        Flat("i32", {0, 1, 4, 31, 32, 33, -1, 2})};
  EXPECT_OK(RowGives("map shift_left %a, %b", words,
                     Flat("i32", {5, -10, 0x12340, -0x1p31, 7, -14, 0, 0})));
  EXPECT_OK(
      RowGives("map shift_right %a, %b", words, Flat("i32", {5, -3, 0x123, 0, 7, -4, -1, 0x1p28})));
  const Arrays halves = {Flat("i16", {5, -5, 0x1234, 1, 7, -7, -2, 0x4000}),
                         Flat("i16", {0, 1, 4, 15, 16, 17, -1, 2})};
  EXPECT_OK(RowGives("map shift_left %a, %b", halves,
                     Flat("i16", {5, -10, 0x2340, -32768, 7, -14, 0, 0})));
  EXPECT_OK(RowGives("map shift_right %a, %b", halves,
                     Flat("i16", {5, -3, 0x123, 0, 7, -4, -1, 0x1000})));
}

// The CPU keeps a small table in registers, and a large one in memory.
TEST_P(SharedTileIrTest, LookupWrapsItsIndex) {
  const Array indices = Flat("i32", {0, 3, 5, 15, 16, 63, 66, -1});
  const auto in_squares = [](int size) {
    std::string op = "lookup %a in -7";
    for (int i = 1; i < size; ++i) absl::StrAppend(&op, ", ", 100 * i * i);
    return op;
  };
  EXPECT_OK(
      RowGives(in_squares(4), {indices}, Flat("i32", {-7, 900, 100, 900, -7, 900, 400, 900})));
  EXPECT_OK(RowGives(in_squares(16), {indices},
                     Flat("i32", {-7, 900, 2500, 22500, -7, 22500, 400, 22500})));
  EXPECT_OK(RowGives(in_squares(64), {indices},
                     Flat("i32", {-7, 900, 2500, 22500, 25600, 396900, 400, 396900})));
}

// One rounding and two give the same results here.
TEST_P(SharedTileIrTest, MulAdd) {
  const double inf = reference::kInfinity, nan = reference::kNaN;
  EXPECT_OK(RowGives(
      "map mul_add %a, %b, %c",
      {Flat("f32", {2, -1.5, 0, 0.25, inf, inf, 3, 1024}),
       Flat("f32", {3, 4, 9, 0.5, 0, -2, 5, 1024}), Flat("f32", {7, 1, -2, 8, 1, 1, nan, 0.5})},
      Flat("f32", {13, -5, -2, 8.125, nan, -inf, nan, 1048576.5})));
}

TEST_P(SharedTileIrTest, Bitcast) {
  const double inf = reference::kInfinity;
  const Arrays pairs[] = {
      {Flat("f32", {0, 1, -2, 0.75, inf, 0x1p-149, 0x1p-126, -0.0}),
       Flat("i32", {0, 0x3F800000, -0x40000000, 0x3F400000, 0x7F800000, 1, 0x800000, -0x1p31})},
      {Flat("f16", {0, 1, -2, 0.75, inf, 0x1p-24, 65504, -0.0}),
       Flat("i16", {0, 0x3C00, -0x4000, 0x3A00, 0x7C00, 1, 0x7BFF, -0x8000})}};
  for (const Arrays& pair : pairs) {
    EXPECT_OK(RowGives("map bitcast %a", {pair[0]}, pair[1]));
    EXPECT_OK(RowGives("map bitcast %a", {pair[1]}, pair[0]));
  }
}

TEST_P(SharedTileIrTest, QuantizedLoads) {
  // The low halves count up from 0, and the high ones down from 15.
  std::vector<double> codes;
  for (int i = 0; i < 16; ++i) codes.push_back(i + 16 * (15 - i));
  std::vector<double> block = {0x00, 0x38};  // 0.5 as an f16.
  block.insert(block.end(), codes.begin(), codes.end());
  EXPECT_OK(Gives(R"(
    %w = load a[0] strides(18, 1) as q4_0 : f32[1, 32] vec nd
    store y[0] strides(32, 1), %w)",
                  {Flat("u8", block)},
                  Tabulated("f32", 32, [](int i) { return 0.5 * (i < 16 ? i - 8 : 23 - i); })));
  EXPECT_OK(Gives(R"(
    %w = load a[0] strides(16, 1) as i4 scales f32 b[0] strides(2, 1) per(1, 16) from(0, 0) zeros c[0] strides(2, 1) : f32[1, 32] vec nd
    store y[0] strides(32, 1), %w)",
                  {Flat("u8", codes), Flat("f32", {2, -0.25}), Flat("i8", {3, -1})},
                  Tabulated("f32", 32, [](int i) {
                    const int code = i % 2 == 0 ? i / 2 - 8 : 7 - i / 2;
                    return i < 16 ? (code - 3) * 2.0 : (code + 1) * -0.25;
                  })));
}

// The input is [5, 11] and ends at a guard page. The output's rows are one longer.
TEST_P(SharedTileIrTest, EdgesAreMasked) {
  EXPECT_OK(Gives(R"(
    grid 5 step 4
    %row, %rows = block 0
    %from = mul %row, 11
    %to = mul %row, 12
    for %col, %cols in 0 to 11 step 8 {
      %source = add %from, %col
      %target = add %to, %col
      %x = load a[%source] strides(11, 1) : f32[4, 8] valid(%rows, %cols) vec nd
      %y = map neg %x : f32[4, 8] valid(%rows, %cols) vec nd
      store y[%target] strides(12, 1), %y
    })",
                  {Tabulated("f32", 55, [](int i) -> double { return i; })},
                  Tabulated("f32", 60, [](int i) -> double {
                    const int row = i / 12, col = i % 12;
                    return col < 11 ? -(11 * row + col) : reference::kNaN;
                  })));
}

TEST_P(SharedTileIrTest, ReductionsSeeOnlyValidColumns) {
  constexpr char kReduce[] = R"(
    %x = load a[0] strides(4, 1) : TYPE[8, 16] valid(2, 3) vec nd
    %y = reduce OP %x : TYPE[8, 1] valid(2, 1) vec nd
    store y[0] strides(1, 1), %y)";
  const std::pair<const char*, std::vector<double>> results[] = {
      {"add", {15, -14}}, {"max", {9, -1}}, {"min", {2, -8}}};
  for (const char* type : {"f32", "i32"}) {
    for (const auto& [op, wanted] : results) {
      EXPECT_OK(Gives(absl::StrReplaceAll(kReduce, {{"TYPE", type}, {"OP", op}}),
                      {Flat(type, {4, 9, 2, -100, -5, -8, -1, 100})}, Flat(type, wanted)))
          << op << " of " << type;
    }
  }
}

// a is [5, 80] and b is [19, 80], so every box is ragged, and the last step along K too.
TEST_P(SharedTileIrTest, Matmul) {
  constexpr char kMatmul[] = R"(
    %zero = splat 0 : SUM[16, 32] valid(5, 19) acc nz
    %total = for %k, %depth in 0 to 80 step 32 carry %sum = %zero {
      %a = load a[%k] strides(80, 1) : TYPE[16, 32] valid(5, %depth) mat nz
      %left = move %a : TYPE[16, 32] valid(5, %depth) left nz
      %b = load b[%k] strides(1, 80) : TYPE[32, 32] valid(%depth, 19) mat zn
      %right = move %b : TYPE[32, 32] valid(%depth, 19) right zn
      %next = mma %sum, %left, %right : SUM[16, 32] valid(5, 19) acc nz
      yield %next
    }
    store y[0] strides(19, 1), %total)";
  static constexpr auto kLeft = [](int i) -> double { return i * 37 % 251 - 128; };
  static constexpr auto kRight = [](int i) -> double { return 127 - i * 11 % 241; };
  const auto product = [](int i) {
    double sum = 0;
    for (int k = 0; k < 80; ++k) sum += kLeft(i / 19 * 80 + k) * kRight(i % 19 * 80 + k);
    return sum;
  };
  for (const auto& [type, sum] : {std::pair("i8", "i32"), {"bf16", "f32"}}) {
    EXPECT_OK(Gives(absl::StrReplaceAll(kMatmul, {{"TYPE", type}, {"SUM", sum}}),
                    {Tabulated(type, 5 * 80, kLeft), Tabulated(type, 19 * 80, kRight)},
                    Tabulated(sum, 5 * 19, product)))
        << type;
  }
}

}  // namespace
}  // namespace tilejit::conformance
