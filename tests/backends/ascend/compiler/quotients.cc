#include "tests/backends/ascend/compiler/quotients.h"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <vector>

#include "backends/ascend/compile/walk.h"
#include "ir/support/status.h"

namespace tilejit::ascend {
namespace {

constexpr size_t kLanes = 512;
// Integers of any width, sign-extended; the bits of floats; or a mask, as 0 and 1.
using Lanes = std::array<int32_t, kLanes>;

float Real(int32_t bits) { return std::bit_cast<float>(bits); }
int32_t Bits(float real) { return std::bit_cast<int32_t>(real); }

// To nearest even, and saturating. Adding 1.5 * 2^52 leaves the integer in the low bits.
int32_t Nearest(double real) {
  const double clamped = std::min(std::max(real, -0x1p31), 0x1p31 - 1);
  return static_cast<int32_t>(std::bit_cast<int64_t>(clamped + 0x1.8p52));
}

class LaneMachine {
 public:
  LaneMachine(const Body& body, int error) : body_(body), error_(error), tiles_(body.tiles.size()) {
    compile::ForEachStatement(body.statements, [&](const Statement& statement) {
      if (const auto* step = std::get_if<Instruction>(&statement.what)) steps_.push_back(step);
    });
  }

  absl::Status Check(absl::Span<const int32_t> a, absl::Span<const int32_t> b) {
    for (const Instruction* step : steps_) {
      if (step->op == Op::kStore) return Compare(*step, a, b);
      if (step->op == Op::kLoad) {
        const bool first = std::get<GlobalView>(step->operands[1]).buffer == 0;
        std::ranges::copy(first ? a : b, Of(*step, 0).begin());
      } else if (!Compute(*step)) {
        return Bug("this test does not know ", Info(step->op).name, " into ",
                   body_[step->tile(0)].name);
      }
    }
    return Bug("the kernel stores nothing");
  }

 private:
  Type TypeOf(const Instruction& step, int i) const { return body_[step.tile(i)].type; }

  Lanes& Of(const Instruction& step, int i) {
    const Operand& operand = step.operands[i];
    if (const auto* tile = std::get_if<TileId>(&operand)) return tiles_[static_cast<int>(*tile)];
    const auto* real = std::get_if<float>(&operand);
    scalar_.fill(real ? Bits(*real) : static_cast<int32_t>(std::get<Expr>(operand).value));
    return scalar_;
  }

  // Applies `function` to the operands `kSources`.
  template <int... kSources>
  bool Map(const Instruction& step, auto function) {
    [&](int32_t* __restrict result, const auto*... sources) {
      for (size_t i = 0; i < kLanes; ++i) result[i] = static_cast<int32_t>(function(sources[i]...));
    }(Of(step, 0).data(), Of(step, kSources).data()...);
    return true;
  }

  bool Convert(const Instruction& step) {
    const Type from = TypeOf(step, 1), to = TypeOf(step, 0);
    const bool saturates = std::get<Saturation>(step.operands[3]) == Saturation::kOn;
    const bool nearest = std::get<Rounding>(step.operands[2]) == Rounding::kNearestEven;
    if (from == Type::kF32) {
      return to == Type::kI32 && saturates && nearest &&
             Map<1>(step, [](int32_t x) { return Nearest(Real(x)); });
    }
    if (IsFloat(from) || saturates) return false;
    if (to == Type::kF32)
      return Map<1>(step, [](int32_t x) { return Bits(static_cast<float>(x)); });
    if (to == Type::kI16) return Map<1>(step, [](int32_t x) { return static_cast<int16_t>(x); });
    return to == Type::kI32 && Map<1>(step, std::identity());
  }

  bool ComputeFloats(const Instruction& step) {
    const Op op = step.op;
    if (op == Op::kMul) {
      return Map<1, 2>(step, [](int32_t x, int32_t y) { return Bits(Real(x) * Real(y)); });
    }
    if (op == Op::kDiv) {
      return Map<1, 2>(step, [error = error_](int32_t x, int32_t y) {
        return Bits(Real(x) / Real(y)) + (x == 0 ? 0 : error);
      });
    }
    return op == Op::kCompareScalar && std::get<Comparison>(step.operands[3]) == Comparison::kLt &&
           Map<1, 2>(step, [](int32_t x, int32_t y) { return Real(x) < Real(y); });
  }

  // False if the instruction is none that a division has had so far.
  bool Compute(const Instruction& step) {
    const Op op = step.op;
    if (op == Op::kConvert) return Convert(step);
    if (DataType(body_, step) == Type::kF32) return ComputeFloats(step);
    if (DataType(body_, step) != Type::kI32) return false;
    if (op == Op::kFill) return Map<1>(step, std::identity());
    if (op == Op::kAdd) return Map<1, 2>(step, std::plus<uint32_t>());
    if (op == Op::kSub) return Map<1, 2>(step, std::minus<uint32_t>());
    if (op == Op::kMul) return Map<1, 2>(step, std::multiplies<uint32_t>());
    if (op == Op::kMaxScalar) return Map<1, 2>(step, std::ranges::max);
    if (op == Op::kMinScalar) return Map<1, 2>(step, std::ranges::min);
    if (op == Op::kShiftLeft || op == Op::kShiftRight) {
      const int64_t by = std::get<Expr>(step.operands[2]).value;
      return op == Op::kShiftLeft ? Map<1>(step, [by](int32_t x) { return x << by; })
                                  : Map<1>(step, [by](int32_t x) { return x >> by; });
    }
    if (op == Op::kSelect) {
      return Map<1, 2, 3>(step, [](int32_t bit, int32_t x, int32_t y) { return bit ? x : y; });
    }
    return op == Op::kCompareScalar && std::get<Comparison>(step.operands[3]) == Comparison::kEq &&
           Map<1, 2>(step, std::equal_to<int32_t>());
  }

  absl::Status Compare(const Instruction& store, absl::Span<const int32_t> a,
                       absl::Span<const int32_t> b) {
    const Lanes& y = Of(store, 1);
    const int64_t lowest = Lowest(TypeOf(store, 1));
    for (size_t i = 0; i < a.size(); ++i) {
      const int32_t wanted = b[i] == 0 ? 0 : b[i] == -1 && a[i] == lowest ? a[i] : a[i] / b[i];
      if (y[i] != wanted) return Fault(a[i], " / ", b[i], " gave ", y[i]);
    }
    return absl::OkStatus();
  }

  const Body& body_;
  int error_;
  std::vector<const Instruction*> steps_;
  std::vector<Lanes> tiles_;
  Lanes scalar_{};
};

}  // namespace

absl::Status CheckQuotients(const Body& divide, absl::Span<const int32_t> a,
                            absl::Span<const int32_t> b, int error) {
  LaneMachine machine(divide, error);
  for (size_t at = 0; at < a.size(); at += kLanes) {
    TJ_RETURN_IF_ERROR(machine.Check(a.subspan(at, kLanes), b.subspan(at, kLanes)));
  }
  return absl::OkStatus();
}

}  // namespace tilejit::ascend
