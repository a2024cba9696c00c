// What the decoders assume of every row of the table of weight formats.

#include <bit>
#include <cmath>
#include <set>
#include <vector>

#include "gtest/gtest.h"

#include "ir/formats/weight_format.h"

namespace tilejit::ir {
namespace {

std::vector<Number> NumbersOf(const WeightFormat& format) {
  std::vector<Number> numbers = {format.code};
  numbers.insert(numbers.end(), format.scales.begin(), format.scales.end());
  numbers.insert(numbers.end(), format.minimums.begin(), format.minimums.end());
  return numbers;
}

// Runs a ScalarProgram on one lane, by the definitions in scalar_op.h. A lane is its bits, and
// those of an i16 are sign-extended.
struct OneLane {
  static float Real(int32_t lane) { return std::bit_cast<float>(lane); }
  static int32_t Bits(float real) { return std::bit_cast<int32_t>(real); }

  static float Half(int32_t bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent == 31  ? (fraction == 0 ? INFINITY : NAN)
                       : exponent == 0 ? std::ldexp(fraction, -24)
                                       : std::ldexp(1024 + fraction, exponent - 25);
    return bits < 0 ? -size : size;
  }

  static int32_t Constant(DType dtype, double number) {
    return dtype == DType::kF32 ? Bits(number) : static_cast<int32_t>(number);
  }

  static int32_t LookUp(absl::Span<const int32_t> table, int32_t index) {
    return table[index & (table.size() - 1)];
  }

  static int32_t Map(ScalarOp op, const std::vector<int32_t>& x, DType from, DType to) {
    const int32_t lane = Unwrapped(op, x, from, to);
    return to == DType::kI16 ? static_cast<int16_t>(lane) : lane;
  }

  static int32_t Unwrapped(ScalarOp op, const std::vector<int32_t>& x, DType from, DType to) {
    const bool real = from == DType::kF32;
    switch (op) {
      case ScalarOp::kAdd:
        return real ? Bits(Real(x[0]) + Real(x[1])) : x[0] + x[1];
      case ScalarOp::kSub:
        return real ? Bits(Real(x[0]) - Real(x[1])) : x[0] - x[1];
      case ScalarOp::kMax:
        if (real) break;
        return std::max(x[0], x[1]);
      case ScalarOp::kMul:
        return real ? Bits(Real(x[0]) * Real(x[1])) : x[0] * x[1];
      case ScalarOp::kLess:
        return real ? Real(x[0]) < Real(x[1]) : x[0] < x[1];
      case ScalarOp::kEqual:
        return real ? Real(x[0]) == Real(x[1]) : x[0] == x[1];
      case ScalarOp::kAnd:
        return x[0] & x[1];
      case ScalarOp::kOr:
        return x[0] | x[1];
      case ScalarOp::kShiftLeft:
        return x[0] << x[1];
      case ScalarOp::kShiftRight:
        return x[0] >> x[1];
      case ScalarOp::kSelect:
        return x[0] ? x[1] : x[2];
      case ScalarOp::kBitcast:
        return x[0];
      case ScalarOp::kCast:
        if (real) break;
        return to != DType::kF32 ? x[0] : Bits(from == DType::kF16 ? Half(x[0]) : x[0]);
      default:
        break;
    }
    ADD_FAILURE() << "this test does not know such a " << Info(op).name;
    return 0;
  }
};

TEST(WeightFormats, NamesAndGgufIdsAreUnique) {
  std::set<int> ids;
  for (const DType dtype : QuantizedDTypes()) {
    const WeightFormat& format = FormatOf(dtype);
    EXPECT_EQ(ParseDType(format.name), dtype) << format.name;
    EXPECT_TRUE(!format.gguf_id || ids.insert(*format.gguf_id).second) << format.name;
  }
}

TEST(WeightFormats, EnumeratorsNameTheirRows) {
  using enum DType;
  const std::pair<DType, const char*> rows[] = {{kQ8_0, "q8_0"},   {kQ4_0, "q4_0"}, {kQ4_K, "q4_k"},
                                                {kMxfp4, "mxfp4"}, {kI4, "i4"},     {kE2M1, "e2m1"},
                                                {kE4M3, "e4m3"},   {kE8M0, "e8m0"}};
  for (const auto& [dtype, name] : rows) EXPECT_EQ(Name(dtype), name);
}

TEST(WeightFormats, WordsTileAUnit) {
  for (const WeightFormat& format : WeightFormats()) {
    int byte = 0;
    while (byte < format.unit_bytes()) {
      const WeightFormat::Word word = format.WordAt(byte);
      ASSERT_EQ(word.first_byte, byte) << format.name;
      ASSERT_TRUE(word.bytes == 4 || word.bytes == format.unit_bytes() % 4) << format.name;
      ASSERT_GT(word.bytes, 0) << format.name;
      byte += word.bytes;
    }
    EXPECT_EQ(byte, format.unit_bytes()) << format.name;
  }
}

void ExpectWithinOneWord(const WeightFormat& format, const BitPlane& plane) {
  for (int value = 0; value < format.unit_values(); ++value) {
    const int first = plane.position[value] / 8;
    const int last = (plane.position[value] + plane.bits - 1) / 8;
    ASSERT_LT(last, format.unit_bytes()) << "value " << value;
    ASSERT_LE(last, first + 1) << "value " << value;
    ASSERT_EQ(format.WordAt(first).first_byte, format.WordAt(last).first_byte) << "value " << value;
  }
}

TEST(WeightFormats, FieldsLieInsideTheBlockAndWithinOneWord) {
  for (const WeightFormat& format : WeightFormats()) {
    SCOPED_TRACE(format.name);
    for (const Number& number : NumbersOf(format)) {
      for (const Number::Part& part : number.parts) {
        for (const BitPlane& plane : part.field.planes) ExpectWithinOneWord(format, plane);
      }
    }
  }
}

TEST(WeightFormats, NoIndexIsPastItsTable) {
  for (const WeightFormat& format : WeightFormats()) {
    SCOPED_TRACE(format.name);
    for (const Number& number : NumbersOf(format)) {
      if (number.encoding.kind == Encoding::kLevels) {
        EXPECT_EQ(number.encoding.levels.size(), 1 << number.bits());
      }
      for (const Number::Part& part : number.parts) {
        if (part.codebook == nullptr) continue;
        EXPECT_EQ(part.codebook->entries.size(), 1 << part.field.bits());
        EXPECT_LT(std::ranges::max(part.digit), part.codebook->digits);
      }
    }
  }
}

// A matmul reads the scales and minimums of a group at its first value.
TEST(WeightFormats, AGroupSharesItsScalesAndMinimums) {
  for (const WeightFormat& format : WeightFormats()) {
    const std::vector<Number> numbers = NumbersOf(format);
    for (const Number& factor : absl::MakeSpan(numbers).subspan(1)) {
      for (const Number::Part& part : factor.parts) {
        for (const BitPlane& plane : part.field.planes) {
          for (int value = 0; value < format.unit_values(); ++value) {
            ASSERT_EQ(plane.position[value], plane.position[value - value % format.GroupValues()])
                << format.name;
          }
        }
      }
    }
  }
}

TEST(WeightFormats, HostAndCompiledDecodersAgreeOnEveryCode) {
  bool has_checked_f16 = false;
  for (const WeightFormat& format : WeightFormats()) {
    for (const Number& number : NumbersOf(format)) {
      const Encoding& encoding = number.encoding;
      // Most types have this very encoding, with its 65,536 codes.
      const bool is_plain_f16 = encoding.kind == Encoding::kF16 && encoding.unit == 1;
      if (is_plain_f16 && std::exchange(has_checked_f16, true)) continue;
      const ScalarProgram decoder = encoding.Decoder();
      for (int32_t code = 0; code < 1 << number.bits(); ++code) {
        const float host = encoding.Decode(code);
        const float compiled = OneLane::Real(ir::Run<int32_t>(decoder, OneLane(), {code}));
        ASSERT_TRUE(host == compiled || (std::isnan(host) && std::isnan(compiled)))
            << format.name << ", code " << code << ": " << host << " and " << compiled;
      }
    }
  }
}

}  // namespace
}  // namespace tilejit::ir
