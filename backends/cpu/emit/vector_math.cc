#include "backends/cpu/emit/vector_math.h"

#include <bit>
#include <limits>
#include <numbers>

#include "llvm/IR/IntrinsicsX86.h"

// The polynomials are minimax fits on the stated intervals, except the logarithm's, which is the
// series of atanh.
namespace tilejit::cpu {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kMantissaBits = 23;
constexpr int kExponentBias = 127;
// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
constexpr double kLn2High = 0x1.63p-1;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

// x * 2^n, for a whole n.
Lanes ScaleOnAvx512(Lanes x, Lanes n) {
  constexpr int kCurrentRounding = 4;
  Emitter& e = x.emitter();
  LlvmValues parts;
  for (int first = 0; first < LaneCount(x); first += 16) {
    llvm::Value* part = e.Part(x, first, 16);
    parts.push_back(e.CreateIntrinsic(
        part->getType(), llvm::Intrinsic::x86_avx512_mask_scalef_ps_512,
        {part, e.Part(n, first, 16), part, e.getInt16(0xFFFF), e.getInt32(kCurrentRounding)}));
  }
  return {e, e.Join(parts)};
}

}  // namespace

Lanes Exp(Lanes x) {
  // Beyond these, the result is 0 or infinite.
  x = x.AtLeast(-104).AtMost(89);
  // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
  const Lanes magic = x.Of(0x1.8p23 + 2 * kExponentBias);
  const Lanes shifted = x.MulAdd(x.Of(std::numbers::log2e), magic);
  const Lanes n = shifted - magic;
  const Lanes r = n.MulAdd(x.Of(-kLn2Low), n.MulAdd(x.Of(-kLn2High), x));
  // |r| <= ln 2 / 2.
  const Lanes p =
      r.Polynomial({0.00138144648, 0.00836878062, 0.0416683943, 0.166665201, 0.499999934, 1, 1});
  const Isa& isa = x.emitter().isa();
  if (isa.lanes == 16 && !isa.emulated && LaneCount(x) >= 16) return ScaleOnAvx512(p, n);
  // 2^n in two factors, since n runs past f32's exponents at both ends. Each has one of the biases.
  const Lanes half = shifted.Bits().ShiftRight(1).ShiftLeft(kMantissaBits);
  return p * half.FromBits() * (shifted.Bits().ShiftLeft(kMantissaBits) - half).FromBits();
}

Lanes Log(Lanes x) {
  const Lanes subnormal = x.Below(std::numeric_limits<float>::min());
  const Lanes bits = subnormal.Select(x.Times(0x1p23), x).Bits();
  // x = 2^n * m, with m in [sqrt(1/2), sqrt(2)).
  const Lanes exponent = bits.Plus(-std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2))
                             .ShiftRight(kMantissaBits);
  const Lanes f = (bits - exponent.ShiftLeft(kMantissaBits)).FromBits().Plus(-1);
  const Lanes n = exponent.ToFloat() - subnormal.Select(x.Of(23), x.Of(0));
  // log(1 + f) = 2 atanh(s) for s = f / (2 + f), and 2s = f - s f.
  const Lanes s = f / f.Plus(2);
  const Lanes z = s * s;
  const Lanes tail = z.Polynomial({2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3}) * z;
  const Lanes log_m = s.MulAdd(tail - f, f);
  const Lanes finite = n.MulAdd(x.Of(kLn2High), n.MulAdd(x.Of(kLn2Low), log_m));

  const Lanes nan = x.Of(std::numeric_limits<double>::quiet_NaN());
  const Lanes not_positive = x.Equals(x.Of(0)).Select(x.Of(-kInfinity), nan);
  return x.Above(0).Select(x.Below(kInfinity).Select(finite, x), not_positive);
}

Lanes Tanh(Lanes x) {
  const Lanes a = x.Abs();
  const Lanes z = a * a;
  const Lanes near_zero = a.MulAdd(
      z * z.Polynomial({-0.00590586061, 0.0208053775, -0.0537866814, 0.133319582, -0.333332993}),
      a);
  const Lanes far = x.Of(1) - x.Of(2) / Exp(a + a).Plus(1);
  return a.Below(0.6).Select(near_zero, far).WithSignOf(x);
}

Lanes Erf(Lanes x) {
  // From 4 on, the result rounds to 1.
  const Lanes a = x.Abs().AtMost(4);
  const Lanes near_zero =
      a.MulAdd((a * a).Polynomial({-0.000611129185, 0.00501622833, -0.0267819569, 0.1128223,
                                   -0.376125324, 0.128379155}),
               a);
  const Lanes log_erfc = a * a.Polynomial({-1.07633604e-05, 0.000318061473, -0.00362292566,
                                           0.0237201998, -0.106187626, -0.63518149, -1.12864097});
  return a.Below(0.9).Select(near_zero, x.Of(1) - Exp(log_erfc)).WithSignOf(x);
}

Lanes Round(Lanes x) {
  Emitter& e = x.emitter();
  if (e.isa().machine.rounds) return {e, e.CreateUnaryIntrinsic(llvm::Intrinsic::roundeven, x)};
  // From 2^23 on, every f32 is whole.
  const Lanes a = x.Abs();
  return a.Below(0x1p23).Select(a.Plus(0x1p23).Plus(-0x1p23).WithSignOf(x), x);
}

}  // namespace tilejit::cpu
