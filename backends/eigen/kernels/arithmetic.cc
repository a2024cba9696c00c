#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <type_traits>

#include "backends/eigen/kernels/loops.h"

// Plain loops: Eigen's packet and scalar forms of these ops differ on NaN and on overflow.
namespace tilejit::eigen::loops {
namespace {

using ir::ScalarOp;

constexpr auto kMax = []<typename T>(T a, T b) { return a > b || std::isnan(a) ? a : b; };
constexpr auto kMin = []<typename T>(T a, T b) { return a < b || std::isnan(a) ? a : b; };

constexpr auto kAbs = []<typename T>(T x) -> T { return std::abs(x); };

constexpr auto kDivide = []<typename T>(T a, T b) -> T {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) return 0;
    if (b == -1) return -a;  // The lowest value / -1 would trap.
  }
  return a / b;
};

template <typename Use>
void WithArithmeticType(ir::DType dtype, Use use) {
  if (dtype == ir::DType::kF32) return use(float{});
  WithBits(ir::ByteSize(dtype), [&]<typename Bits>(Bits) { use(std::make_signed_t<Bits>{}); });
}

// The operands and the result of one call of Map.
struct Run {
  ir::DType dtype;
  const void* const* in;
  void* out;
  int64_t count;

  template <typename T>
  const T* operand(int index) const {
    return static_cast<const T*>(in[index]);
  }

  template <typename Function>
  void Unary(Function function) const {
    WithArithmeticType(dtype,
                       [&]<typename T>(T) { Transform<T>(out, count, function, operand<T>(0)); });
  }

  template <typename Function>
  void Binary(Function function) const {
    WithArithmeticType(dtype, [&]<typename T>(T) {
      using Out =
          std::conditional_t<std::is_same_v<decltype(function(T{}, T{})), bool>, uint8_t, T>;
      Transform<Out>(out, count, function, operand<T>(0), operand<T>(1));
    });
  }

  template <typename Function>
  void Bitwise(Function function) const {
    WithBits(ir::ByteSize(dtype), [&]<typename Bits>(Bits) {
      using T = std::make_signed_t<Bits>;
      Transform<T>(out, count, function, operand<T>(0), operand<T>(1));
    });
  }

  template <typename Function>
  void Logic(Function function) const {
    if (dtype != ir::DType::kBool) return Bitwise(function);
    const auto on_truths = [function](uint8_t a, uint8_t b) { return function(a != 0, b != 0); };
    Transform<uint8_t>(out, count, on_truths, operand<uint8_t>(0), operand<uint8_t>(1));
  }

  void Select() const {
    WithBits(ir::ByteSize(dtype), [&]<typename T>(T) {
      const auto select = [](uint8_t condition, T a, T b) { return condition ? a : b; };
      Transform<T>(out, count, select, operand<uint8_t>(0), operand<T>(1), operand<T>(2));
    });
  }
};

// The order of a sum depends on `count` alone. Eigen's also depends on the run's address.
template <typename T, typename Function>
T Fold(const T* in, int64_t count, T total, Function function) {
  constexpr int kLanes = 32;
  int64_t done = 0;
  if (count >= kLanes) {
    T lanes[kLanes];
    std::copy_n(in, kLanes, lanes);
    for (done = kLanes; done + kLanes <= count; done += kLanes) {
      Transform<T>(lanes, kLanes, function, lanes, in + done);
    }
    for (int half = kLanes / 2; half > 0; half /= 2) {
      Transform<T>(lanes, half, function, lanes, lanes + half);
    }
    total = function(total, lanes[0]);
  }
  for (; done < count; ++done) total = function(total, in[done]);
  return total;
}

}  // namespace

void Map(ScalarOp op, ir::DType dtype, const void* const* in, void* out, int64_t count) {
  const Run run{dtype, in, out, count};
  const float* const floats = run.operand<float>(0);
  float* const results = static_cast<float*>(out);
  switch (op) {
    case ScalarOp::kNeg:
      return run.Unary(std::negate());
    case ScalarOp::kAbs:
      return run.Unary(kAbs);
    case ScalarOp::kSqrt:
      return Transform<float>(out, count, [](float x) { return std::sqrt(x); }, floats);
    case ScalarOp::kAdd:
      return run.Binary(std::plus());
    case ScalarOp::kSub:
      return run.Binary(std::minus());
    case ScalarOp::kMul:
      return run.Binary(std::multiplies());
    case ScalarOp::kDiv:
      return run.Binary(kDivide);
    case ScalarOp::kMulAdd:
      return Transform<float>(
          out, count, [](float a, float b, float c) { return a * b + c; }, floats,
          run.operand<float>(1), run.operand<float>(2));
    case ScalarOp::kMax:
      return run.Binary(kMax);
    case ScalarOp::kMin:
      return run.Binary(kMin);
    case ScalarOp::kLess:
      return run.Binary(std::less());
    case ScalarOp::kLessEqual:
      return run.Binary(std::less_equal());
    case ScalarOp::kEqual:
      return run.Binary(std::equal_to());
    case ScalarOp::kNotEqual:
      return run.Binary(std::not_equal_to());
    case ScalarOp::kAnd:
      return run.Logic(std::bit_and());
    case ScalarOp::kOr:
      return run.Logic(std::bit_or());
    case ScalarOp::kXor:
      return run.Logic(std::bit_xor());
    case ScalarOp::kShiftLeft:
      return run.Bitwise([]<typename T>(T x, T by) { return x << (by & (8 * sizeof(T) - 1)); });
    case ScalarOp::kShiftRight:
      return run.Bitwise([]<typename T>(T x, T by) { return x >> (by & (8 * sizeof(T) - 1)); });
    case ScalarOp::kSelect:
      return run.Select();
    case ScalarOp::kRound:
      return Transform<float>(out, count, [](float x) { return std::nearbyint(x); }, floats);
    case ScalarOp::kExp:
      return Exp(floats, results, count);
    case ScalarOp::kLog:
      return Log(floats, results, count);
    case ScalarOp::kTanh:
      return Tanh(floats, results, count);
    case ScalarOp::kErf:
      return Erf(floats, results, count);
    default:  // A bitcast, or a cast to the same type: any other goes to Cast.
      std::memmove(out, in[0], count * ir::ByteSize(dtype));
  }
}

void Reduce(ScalarOp op, ir::DType dtype, const void* in, void* total, int64_t count) {
  WithArithmeticType(dtype, [&]<typename T>(T) {
    T& result = *static_cast<T*>(total);
    const auto fold = [&](auto function) {
      result = Fold(static_cast<const T*>(in), count, result, function);
    };
    if (op == ScalarOp::kAdd) return fold(std::plus());
    if (op == ScalarOp::kMax) return fold(kMax);
    fold(kMin);
  });
}

}  // namespace tilejit::eigen::loops
