#include <bit>
#include <cmath>
#include <vector>

#include "gtest/gtest.h"

#include "backends/cpu/schedule/sole_kernel.h"
#include "tests/support/specialized.h"
#include "tests/support/status_matchers.h"

namespace tilejit::cpu {
namespace {

class Numerics : public testing::TestWithParam<const char*> {
 protected:
  // Applies `expression` of x to every element, in vectors and in the tail.
  template <typename To, typename From>
  std::vector<To> Apply(const std::string& dtype, const std::string& expression,
                        std::vector<From> x) {
    std::vector<To> y(x.size());
    EXPECT_OK(Run(absl::StrCat("input x: ", dtype, "[", x.size(), "]\noutput y = ", expression),
                  x.data(), y.data()));
    return y;
  }

 private:
  static absl::Status Run(const std::string& source, void* x, void* y) {
    TJ_ASSIGN_OR_RETURN(const ir::PrimitiveGraph graph, test::Specialized(source));
    TJ_ASSIGN_OR_RETURN(const Isa isa, HostIsa(GetParam()));
    TJ_ASSIGN_OR_RETURN(SoleKernel kernel, SoleKernel::Compile(isa, graph));
    return kernel.Run({x}, y);
  }
};

// Every exponent and both signs, at a stride that is prime, with the special values.
std::vector<float> Floats() {
  std::vector<float> values = {0.0f, -0.0f,     INFINITY,  -INFINITY, NAN,
                               1.0f, 88.72283f, 88.72284f, -103.9f};
  for (uint64_t bits = 1; bits <= UINT32_MAX; bits += 4099)
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  return values;
}

double UlpsApart(float actual, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(exact) || std::isnan(actual))
    return std::isnan(exact) && std::isnan(actual) ? 0 : INFINITY;
  if (std::isinf(rounded)) return actual == rounded ? 0 : INFINITY;
  return std::abs(actual - exact) / std::ldexp(1.0, std::max(std::ilogb(rounded), -126) - 23);
}

TEST_P(Numerics, FunctionsAreWithinAFewUlpsOfLibm) {
  const std::tuple<const char*, double (*)(double), double> kFunctions[] = {
      {"exp(x)", std::exp, 1.5},
      {"log(x)", std::log, 1.5},
      {"tanh(x)", std::tanh, 2},
      {"erf(x)", std::erf, 2},
      {"sin(x)", std::sin, 2},
      {"cos(x)", std::cos, 2},
      {"round(x)", std::nearbyint, 0},
      {"floor(x)", std::floor, 0},
      {"sqrt(x)", std::sqrt, 0.5},
      {"softplus(x)",
       [](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }, 4},
  };
  const std::vector<float> x = Floats();
  for (const auto& [expression, exact, limit] : kFunctions) {
    const std::vector<float> y = Apply<float>("f32", expression, x);
    for (size_t i = 0; i < x.size(); ++i) {
      ASSERT_LE(UlpsApart(y[i], exact(x[i])), limit) << expression << " at " << x[i];
    }
  }
}

// From the definition of the format, for bits that are not negative.
double HalfValue(int bits, int mantissa_bits) {
  const int bias = (1 << (14 - mantissa_bits)) - 1;
  const int exponent = bits >> mantissa_bits;
  const int mantissa = bits % (1 << mantissa_bits) + (exponent > 0 ? 1 << mantissa_bits : 0);
  return std::ldexp(mantissa, std::max(exponent, 1) - bias - mantissa_bits);
}

TEST_P(Numerics, EveryHalfWidensExactlyAndEveryMidpointRoundsToEven) {
  for (const auto& [dtype, mantissa_bits] : {std::pair("f16", 10), std::pair("bf16", 7)}) {
    SCOPED_TRACE(dtype);
    const int infinity = 0x7FFF >> mantissa_bits << mantissa_bits;
    std::vector<uint16_t> halves;
    std::vector<float> widened;
    std::vector<float> wide;
    std::vector<uint16_t> narrowed;
    for (const int sign : {1, -1}) {
      const int sign_bit = sign < 0 ? 0x8000 : 0;
      for (int bits = 0; bits <= infinity; ++bits) {
        halves.push_back(sign_bit | bits);
        widened.push_back(sign * (bits == infinity ? INFINITY : HalfValue(bits, mantissa_bits)));
        if (bits == infinity) continue;
        const auto middle = static_cast<float>(
            (HalfValue(bits, mantissa_bits) + HalfValue(bits + 1, mantissa_bits)) / 2);
        for (float value : {std::nextafter(middle, 0.0f), middle, std::nextafter(middle, INFINITY)})
          wide.push_back(sign * value);
        for (int nearest : {bits, bits + bits % 2, bits + 1})
          narrowed.push_back(sign_bit | nearest);
      }
    }
    const std::string narrow = absl::StrCat("cast(x, ", dtype, ")");
    EXPECT_TRUE(Apply<float>(dtype, "cast(x, f32)", halves) == widened);
    EXPECT_TRUE(Apply<uint16_t>("f32", narrow, wide) == narrowed);
    EXPECT_TRUE(Apply<uint16_t>("f32", narrow, widened) == halves);
    EXPECT_TRUE(std::isnan(Apply<float>(dtype, "cast(x, f32)", std::vector<uint16_t>{0x7FFF})[0]));
    for (const uint16_t nan :
         Apply<uint16_t>("f32", narrow, std::vector<uint32_t>{0x7F800001, 0xFFFFFFFF})) {
      EXPECT_GT(nan & 0x7FFF, infinity);
    }
  }
}

class Subnormals : public Numerics {};

TEST_P(Subnormals, CountInMatmulsExceptWithTheBf16Instruction) {
  // 2^-127 times 2^125, twice, is 0.5.
  const std::vector<uint16_t> y = Apply<uint16_t>(
      "bf16", "linear(reshape(slice(x, 0, 2), [1, 2]), reshape(slice(x, 2, 4), [1, 2]))",
      std::vector<uint16_t>{0x0040, 0x0040, 0x7E00, 0x7E00});
  EXPECT_EQ(y[0], HostIsa(GetParam())->Has("+avx512bf16") ? 0 : 0x3F00);
}

INSTANTIATE_TEST_SUITE_P(Isa, Subnormals,
                         testing::Values("avx512-bf16", "avx512-bf16-emulated", "avx512-vnni"));
INSTANTIATE_TEST_SUITE_P(Isa, Numerics, testing::Values("avx512", "avx2", "sse2"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace tilejit::cpu
