// The table of quantized types. The layouts of those with a GGUF id, and the levels of iq4_nl and
// of the grids, are ggml's (MIT licence, the ggml authors).

#include "ir/formats/codebooks.h"
#include "ir/formats/weight_format.h"

namespace tilejit::ir {
namespace {

Number Unsigned(BitField field, float zero = 0, float unit = 1) {
  return {{{std::move(field)}}, {Encoding::kUnsigned, zero, unit}};
}

Number Encoded(Encoding::Kind kind, BitField field, float unit = 1) {
  return {{{std::move(field)}}, {kind, 0, unit}};
}

Number F16(int at, float unit = 1) { return Encoded(Encoding::kF16, Shared(8 * at, 16), unit); }

// (2 * field + 1) * unit.
Number Odd(BitField field, float unit = 1) { return Unsigned(std::move(field), -0.5, 2 * unit); }

Number Levels(std::vector<Number::Part> parts, std::vector<int8_t> levels, float unit = 1) {
  return {std::move(parts), {Encoding::kLevels, 0, unit, std::move(levels)}};
}

// The levels are doubled, so that they are whole numbers. `unit` or a scale halves them again.
Number E2M1(BitField field, float unit = 0.5) {
  return Levels({{std::move(field)}}, {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12},
                unit);
}

Number NonLinear(BitField field) {
  return Levels({{std::move(field)}},
                {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
}

// Each of `indices` gives the digits of as many consecutive values as an entry has.
Number::Part Through(const Codebook& codebook, const BitField& indices) {
  Number::Part part{indices.Per(codebook.digits), &codebook};
  for (int value = 0; value < kMaxBlockValues; ++value) part.digit[value] = value % codebook.digits;
  return part;
}

// A grid gives each value one of `magnitudes`, and a set bit of `signs` negates it.
Number SignedGrid(Number::Part grid, Number::Part signs, std::vector<int8_t> magnitudes) {
  magnitudes.resize(1 << grid.bits());
  for (int i = 0; i < 1 << grid.bits(); ++i) magnitudes.push_back(-magnitudes[i]);
  return Levels({std::move(grid), std::move(signs)}, std::move(magnitudes));
}

Number Iq2(const Codebook& grid, const BitField& indices, Number::Part signs) {
  return SignedGrid(Through(grid, indices), std::move(signs), {8, 25, 43});
}

// The grid gives -1, 0 or 1. A clear bit of `shifts` adds an eighth, and a set one takes it away.
Number Iq1(const BitField& indices, BitField shifts) {
  return Levels({Through(Iq1Grid(), indices), {std::move(shifts)}}, {-7, 1, 9, 0, -9, -1, 7, 0},
                0.125);
}

// The 6-bit scales (0) or minimums (1) of q4_k and q5_k. Those of the first four groups have a byte
// each, whose top two bits complete the later groups' nibbles.
Number SixBit(int which) {
  const auto early = [=](int group) { return 8 * (4 + 4 * which + group % 4); };
  const BitPlane low(4, [=](int g) { return g < 4 ? early(g) : 8 * (8 + g) + 4 * which; });
  const BitPlane high(2, [=](int g) { return early(g) + (g < 4 ? 4 : 6); });
  return Unsigned(BitField{{low, high}}.Per(32));
}

// Runs of 32, 16 and 4 bytes. The bytes of a run give their first digits, then their second.
Number Ternary() {
  struct Run {
    int first_value, first_byte, bytes;
  };
  const auto run_of = [](int value) {
    return value < 160 ? Run{0, 0, 32} : value < 240 ? Run{160, 32, 16} : Run{240, 48, 4};
  };
  const BitPlane bytes(8, [&](int value) {
    const Run run = run_of(value);
    return 8 * (run.first_byte + (value - run.first_value) % run.bytes);
  });
  Number::Part part{{{bytes}}, &TernaryDigits()};
  for (int value = 0; value < kMaxBlockValues; ++value) {
    part.digit[value] = (value - run_of(value).first_value) / run_of(value).bytes;
  }
  return {{part}, {Encoding::kUnsigned, /*zero=*/1}};
}

// A type's place here is its number in the C interface, so new types go at the end.
// Each row: the name, the GGUF id, the values and bytes of a block; the code; scales; minimums.
std::vector<WeightFormat> Table() {
  using enum Encoding::Kind;
  const auto parity = [](const BitField& signs) { return Through(EvenParitySigns(), signs); };
  // clang-format off
  return {
    {"q8_0", 8, 32, 34, Encoded(kSigned, Packed(2, 8)), {F16(0)}},
    {"q4_0", 2, 32, 18, Unsigned(Packed(2, 4, 16), 8), {F16(0)}},
    {"q4_k", 12, 256, 144, Unsigned(Packed(16, 4, 32)), {F16(0), SixBit(0)}, {F16(2), SixBit(1)}},
    {"mxfp4", 39, 32, 17, E2M1(Packed(1, 4, 16), 1), {Encoded(kE8M0, Shared(0, 8), 0.5)}},
    {"i4", {}, 2, 1, Unsigned(Packed(0, 4), 8)},
    {"e2m1", {}, 2, 1, E2M1(Packed(0, 4))},
    {"e4m3", 43, 1, 1, Encoded(kE4M3, Packed(0, 8))},
    {"e8m0", {}, 1, 1, Encoded(kE8M0, Packed(0, 8))},
    {"q4_1", 3, 32, 20, Unsigned(Packed(4, 4, 16)), {F16(0)}, {F16(2, -1)}},
    {"q5_0", 6, 32, 22, Unsigned(Packed(6, 4, 16).Under(Packed(2, 1)), 16), {F16(0)}},
    {"q5_1", 7, 32, 24, Unsigned(Packed(8, 4, 16).Under(Packed(4, 1))), {F16(0)}, {F16(2, -1)}},
    {"q2_k", 10, 256, 84, Unsigned(Packed(16, 2, 32)),
     {F16(80), Unsigned(Spaced(0, 4, 1, 8).Per(16))},
     {F16(82), Unsigned(Spaced(4, 4, 1, 8).Per(16))}},
    {"q3_k", 11, 256, 110, Unsigned(Packed(32, 2, 32).Under(Packed(0, 1, 32)), 4),
     {F16(108), Unsigned(Packed(96, 4, 8).Under(Packed(104, 2, 4)).Per(16), 32)}},
    {"q5_k", 13, 256, 176, Unsigned(Packed(48, 4, 32).Under(Packed(16, 1, 32))),
     {F16(0), SixBit(0)}, {F16(2), SixBit(1)}},
    {"q6_k", 14, 256, 210, Unsigned(Packed(0, 4, 64).Under(Packed(128, 2, 32)), 32),
     {F16(208), Encoded(kSigned, Packed(192, 8).Per(16))}},
    {"iq4_nl", 20, 32, 18, NonLinear(Packed(2, 4, 16)), {F16(0)}},
    {"iq4_xs", 23, 256, 136, NonLinear(Packed(8, 4, 16)),
     {F16(0), Unsigned(Packed(4, 4).Under(Packed(2, 2)).Per(32), 32)}},
    {"iq2_xxs", 16, 256, 66, Iq2(Iq2XxsGrid(), Spaced(16, 8, 4, 64), parity(Spaced(48, 7, 4, 64))),
     {F16(0), Odd(Spaced(76, 4, 1, 64).Per(32), 0.125)}},
    {"iq2_xs", 17, 256, 74, Iq2(Iq2XsGrid(), Spaced(16, 9, 1, 16), parity(Spaced(25, 7, 1, 16))),
     {F16(0), Odd(Packed(66, 4).Per(16), 0.125)}},
    {"iq2_s", 22, 256, 82, Iq2(Iq2SGrid(), Packed(2, 8).Under(Packed(66, 2)), {Packed(34, 1)}),
     {F16(0), Odd(Packed(74, 4).Per(16), 0.125)}},
    {"iq3_xxs", 18, 256, 98,
     SignedGrid(Through(Iq3XxsGrid(), Packed(2, 8)), parity(Spaced(8 * 66, 7, 4, 32)),
                {4, 12, 20, 28, 36, 44, 52, 62}),
     {F16(0), Odd(Spaced(8 * 66 + 28, 4, 1, 32).Per(32), 0.25)}},
    {"iq3_s", 21, 256, 110,
     SignedGrid(Through(Iq3SGrid(), Packed(2, 8).Under(Packed(66, 1))), {Packed(74, 1)},
                {1, 3, 5, 7, 9, 11, 13, 15}),
     {F16(0), Odd(Packed(106, 4).Per(32))}},
    {"iq1_s", 19, 256, 50,
     Iq1(Packed(2, 8).Under(Spaced(8 * 34, 3, 4, 16)), Spaced(8 * 34 + 15, 1, 1, 16).Per(32)),
     {F16(0), Odd(Spaced(8 * 34 + 12, 3, 1, 16).Per(32))}},
    {"iq1_m", 29, 256, 56,
     Iq1(Packed(0, 8).Under(Spaced(8 * 32, 3, 1, 4)), Spaced(8 * 32 + 3, 1, 1, 4).Per(8)),
     {Encoded(kF16, Shared(8 * 49 + 4, 4).Under(Shared(8 * 51 + 4, 4))
                        .Under(Shared(8 * 53 + 4, 4)).Under(Shared(8 * 55 + 4, 4))),
      Odd(Spaced(8 * 48, 3, 4, 16).Per(16))}},
    {"tq1_0", 34, 256, 54, Ternary(), {F16(52)}},
    {"tq2_0", 35, 256, 66, Unsigned(Packed(0, 2, 32), 1), {F16(64)}},
    {"nvfp4", 40, 64, 36, E2M1(Packed(4, 4, 8)), {Encoded(kUE4M3, Packed(0, 8).Per(16))}},
    {"q1_0", 41, 128, 18, Levels({{Packed(2, 1)}}, {-1, 1}), {F16(0)}},
    {"q2_0", 42, 64, 18, Unsigned(Packed(2, 2), 1), {F16(0)}},
  };
  // clang-format on
}

}  // namespace

absl::Span<const WeightFormat> WeightFormats() {
  static const auto& formats = *new std::vector<WeightFormat>(Table());
  return formats;
}

const WeightFormat& FormatOf(DType dtype) {
  static const auto& i8 =
      *new WeightFormat{"i8", {}, 1, 1, Encoded(Encoding::kSigned, Packed(0, 8))};
  if (dtype == DType::kI8) return i8;
  return WeightFormats()[static_cast<int>(dtype) - static_cast<int>(kFirstQuantized)];
}

}  // namespace tilejit::ir
