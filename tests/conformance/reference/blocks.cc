// Each function gives value `i` of a block. Its comment lists the block's fields in memory order.

#include "tests/conformance/reference/blocks.h"

#include <algorithm>
#include <bit>

#include "tests/conformance/reference/grids.h"
#include "tests/conformance/reference/number.h"
#include "tests/conformance/reference/small_floats.h"

namespace tilejit::reference {
namespace {

using Bytes = std::vector<int>;

// `count` bits, from bit `first` of the little-endian number that starts at byte `at`.
int BitsAt(const Bytes& b, int at, int first, int count) {
  int number = 0;
  for (int bit = first + count - 1; bit >= first; --bit) {
    number = 2 * number + (b.at(at + bit / 8) >> bit % 8) % 2;
  }
  return number;
}

// Item `i` of an array of `bits`-bit numbers that follow one another.
int Item(const Bytes& b, int at, int bits, int i) { return BitsAt(b, at, i * bits, bits); }

// Item `i` of an array that fills the lowest `bits` bits of `run` bytes, then their next `bits`
// bits, and so on until those bytes are full and the next run starts.
int Striped(const Bytes& b, int at, int bits, int run, int i) {
  const int per_run = run * 8 / bits;
  return BitsAt(b, at + i / per_run * run + i % run, i % per_run / run * bits, bits);
}

double Half(const Bytes& b, int at) { return FromBits(ir::DType::kF16, Item(b, at, 16, 0)).lo; }
int SignedByte(int byte) { return byte < 128 ? byte : byte - 256; }
int SignOf(int bit) { return bit == 0 ? 1 : -1; }

// d, codes.
Terms Q1_0(const Bytes& b, int i) { return {Half(b, 0) * (Item(b, 2, 1, i) == 1 ? 1 : -1)}; }
Terms Q2_0(const Bytes& b, int i) { return {Half(b, 0) * (Item(b, 2, 2, i) - 1)}; }
Terms Q4_0(const Bytes& b, int i) { return {Half(b, 0) * (Striped(b, 2, 4, 16, i) - 8)}; }
Terms Q8_0(const Bytes& b, int i) { return {Half(b, 0) * SignedByte(b[2 + i])}; }

// d, m, codes. The minimum is added.
Terms Q4_1(const Bytes& b, int i) { return {Half(b, 0) * Striped(b, 4, 4, 16, i), -Half(b, 2)}; }

// 32 fifth bits, and then 32 nibbles.
int FiveBits(const Bytes& b, int at, int i) {
  return 16 * Item(b, at, 1, i) + Striped(b, at + 4, 4, 16, i);
}
Terms Q5_0(const Bytes& b, int i) { return {Half(b, 0) * (FiveBits(b, 2, i) - 16)}; }
Terms Q5_1(const Bytes& b, int i) { return {Half(b, 0) * FiveBits(b, 4, i), -Half(b, 2)}; }

// A byte with a scale under a minimum for each 16 values, codes, d, dmin.
Terms Q2_K(const Bytes& b, int i) {
  const int scale = b[i / 16] % 16, minimum = b[i / 16] / 16;
  return {Half(b, 80) * scale * Striped(b, 16, 2, 32, i), Half(b, 82) * minimum};
}

// The codes' third bits, their low two, the scales' low nibbles, their top two bits, d.
Terms Q3_K(const Bytes& b, int i) {
  const int code = 4 * Striped(b, 0, 1, 32, i) + Striped(b, 32, 2, 32, i);
  const int scale = Striped(b, 96, 4, 8, i / 16) + 16 * Striped(b, 104, 2, 4, i / 16);
  return {Half(b, 108) * (scale - 32) * (code - 4)};
}

// d, dmin, and 12 bytes with a 6-bit scale and minimum for each 32 values.
Terms WithSixBitScales(const Bytes& b, int i, int code) {
  const int* const packed = &b[4];
  const int j = i / 32;
  const int scale = j < 4 ? packed[j] % 64 : packed[j + 4] % 16 + packed[j - 4] / 64 * 16;
  const int minimum = j < 4 ? packed[j + 4] % 64 : packed[j + 4] / 16 + packed[j] / 64 * 16;
  return {Half(b, 0) * scale * code, Half(b, 2) * minimum};
}
Terms Q4_K(const Bytes& b, int i) { return WithSixBitScales(b, i, Striped(b, 16, 4, 32, i)); }
Terms Q5_K(const Bytes& b, int i) {
  return WithSixBitScales(b, i, 16 * Striped(b, 16, 1, 32, i) + Striped(b, 48, 4, 32, i));
}

// The codes' low nibbles, their top two bits, a signed byte for each 16 values, d.
Terms Q6_K(const Bytes& b, int i) {
  const int code = Striped(b, 0, 4, 64, i) + 16 * Striped(b, 128, 2, 32, i);
  return {Half(b, 208) * SignedByte(b[192 + i / 16]) * (code - 32)};
}

constexpr int kIq4Levels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                              1,    13,   25,  38,  53,  69,  89,  113};

// d, codes.
Terms Iq4Nl(const Bytes& b, int i) { return {Half(b, 0) * kIq4Levels[Striped(b, 2, 4, 16, i)]}; }

// d, the scales' top two bits, their low nibbles, codes.
Terms Iq4Xs(const Bytes& b, int i) {
  const int scale = 16 * Item(b, 2, 2, i / 32) + Item(b, 4, 4, i / 32);
  return {Half(b, 0) * (scale - 32) * kIq4Levels[Striped(b, 8, 4, 16, i)]};
}

// Of eight values, seven have a sign bit. The eighth makes the count of negative ones even.
int SignOfEight(unsigned seven_bits, int i) {
  return SignOf(i % 8 < 7 ? (seven_bits >> i % 8) % 2 : std::popcount(seven_bits) % 2);
}

// The word at `at` serves 32 values: four times seven signs, and then a 4-bit scale.
int SignedOddScale(const Bytes& b, int at, int i) {
  return SignOfEight(Item(b, at, 7, i % 32 / 8), i) * (2 * BitsAt(b, at, 28, 4) + 1);
}

// d, and for each 32 values four index bytes and a word of signs and scale.
Terms Iq2Xxs(const Bytes& b, int i) {
  const int group = 2 + i / 32 * 8;
  const int index = b[group + i % 32 / 8];
  return {Half(b, 0) / 8 * SignedOddScale(b, group + 4, i) * IqGrids().iq2_xxs.At(index, i)};
}

// d, a 9-bit index under seven signs for each 8 values, a 4-bit scale for each 16.
Terms Iq2Xs(const Bytes& b, int i) {
  const int word = Item(b, 2, 16, i / 8);
  const int scale = 2 * Item(b, 66, 4, i / 16) + 1;
  return {Half(b, 0) / 8 * scale * SignOfEight(word / 512, i) * IqGrids().iq2_xs.At(word % 512, i)};
}

// d, an index byte for each 8 values, signs, the indices' top two bits, a 4-bit scale for each 16.
Terms Iq2S(const Bytes& b, int i) {
  const int index = b[2 + i / 8] + 256 * Item(b, 66, 2, i / 8);
  const int scale = 2 * Item(b, 74, 4, i / 16) + 1;
  return {Half(b, 0) / 8 * scale * SignOf(Item(b, 34, 1, i)) * IqGrids().iq2_s.At(index, i)};
}

// d, an index byte for each 4 values, a word of signs and scale for each 32.
Terms Iq3Xxs(const Bytes& b, int i) {
  const int index = b[2 + i / 4];
  return {Half(b, 0) / 4 * SignedOddScale(b, 66 + i / 32 * 4, i) * IqGrids().iq3_xxs.At(index, i)};
}

// d, an index byte for each 4 values, the indices' ninth bits, signs, a 4-bit scale for each 32.
Terms Iq3S(const Bytes& b, int i) {
  const int index = b[2 + i / 4] + 256 * Item(b, 66, 1, i / 4);
  const int scale = 2 * Item(b, 106, 4, i / 32) + 1;
  return {Half(b, 0) * scale * SignOf(Item(b, 74, 1, i)) * IqGrids().iq3_s.At(index, i)};
}

double ShiftedTrit(int index, int shift_bit, int i) {
  return IqGrids().iq1.At(index, i) + SignOf(shift_bit) / 8.0;
}

// d, an index byte for each 8 values, and for each 32 a u16: four times an index's top three bits,
// a 3-bit scale, and the sign of the shift.
Terms Iq1S(const Bytes& b, int i) {
  const int word = 34 + i / 32 * 2;
  const int index = b[2 + i / 8] + 256 * Item(b, word, 3, i % 32 / 8);
  const int scale = 2 * BitsAt(b, word, 12, 3) + 1;
  return {Half(b, 0) * scale * ShiftedTrit(index, BitsAt(b, word, 15, 1), i)};
}

// For each 8 values an index byte, and then a nibble: its top three bits and the sign of the shift.
// For each 64 values a u16: four 3-bit scales under a nibble of d.
Terms Iq1M(const Bytes& b, int i) {
  int d = 0;
  for (int word = 3; word >= 0; --word) d = 16 * d + b[49 + 2 * word] / 16;
  const int nibble = Item(b, 32, 4, i / 8);
  const int index = b[i / 8] + 256 * (nibble % 8);
  const int scale = 2 * Item(b, 48 + i / 64 * 2, 3, i % 64 / 16) + 1;
  return {FromBits(ir::DType::kF16, d).lo * scale * ShiftedTrit(index, nibble / 8, i)};
}

// Runs of 32, 16 and 4 bytes, and d. A byte is a fraction of 256, whose digits in base 3 are codes.
// A run gives all its first digits, then all its second ones: five of them, or four in the last.
Terms Tq1_0(const Bytes& b, int i) {
  const int start = i < 160 ? 0 : i < 240 ? 32 : 48;
  const int run = i < 160 ? 32 : i < 240 ? 16 : 4;
  const int place = i - 5 * start;
  int shifted = b[start + place % run];
  for (int digit = 0; digit <= place / run; ++digit) shifted *= 3;
  return {Half(b, 52) * (shifted / 256 % 3 - 1)};
}

// Codes, d.
Terms Tq2_0(const Bytes& b, int i) { return {Half(b, 64) * (Striped(b, 0, 2, 32, i) - 1)}; }

// An e8m0, codes.
Terms Mxfp4(const Bytes& b, int i) { return {E8M0(b[0]) * E2M1(Striped(b, 1, 4, 16, i))}; }

// An e4m3 for each 16 values, codes. ggml ignores the scale's sign, and reads the two bytes that
// would be NaN as 0 and as the number that would follow 448.
Terms Nvfp4(const Bytes& b, int i) {
  const int byte = b[i / 16];
  const double scale = byte == 0x7F ? 0 : byte == 0xFF ? 480 : E4M3(byte % 128);
  return {scale * E2M1(Striped(b, 4, 4, 8, i))};
}

}  // namespace

const Block* BlockOf(ir::DType dtype) {
  static const std::vector<Block> blocks = {
      {"i4", 2, 1, [](const Bytes& b, int i) { return Terms{Item(b, 0, 4, i) - 8.0}; }},
      {"e2m1", 2, 1, [](const Bytes& b, int i) { return Terms{E2M1(Item(b, 0, 4, i))}; }},
      {"e4m3", 1, 1, [](const Bytes& b, int) { return Terms{E4M3(b[0])}; }},
      {"e8m0", 1, 1, [](const Bytes& b, int) { return Terms{E8M0(b[0])}; }},
      {"mxfp4", 32, 17, Mxfp4},
      {"nvfp4", 64, 36, Nvfp4},
      {"q1_0", 128, 18, Q1_0, {0}},
      {"q2_0", 64, 18, Q2_0, {0}},
      {"q4_0", 32, 18, Q4_0, {0}},
      {"q4_1", 32, 20, Q4_1, {0, 2}},
      {"q5_0", 32, 22, Q5_0, {0}},
      {"q5_1", 32, 24, Q5_1, {0, 2}},
      {"q8_0", 32, 34, Q8_0, {0}},
      {"q2_k", 256, 84, Q2_K, {80, 82}},
      {"q3_k", 256, 110, Q3_K, {108}},
      {"q4_k", 256, 144, Q4_K, {0, 2}},
      {"q5_k", 256, 176, Q5_K, {0, 2}},
      {"q6_k", 256, 210, Q6_K, {208}},
      {"iq1_s", 256, 50, Iq1S, {0}},
      {"iq1_m", 256, 56, Iq1M},
      {"iq2_xxs", 256, 66, Iq2Xxs, {0}},
      {"iq2_xs", 256, 74, Iq2Xs, {0}},
      {"iq2_s", 256, 82, Iq2S, {0}},
      {"iq3_xxs", 256, 98, Iq3Xxs, {0}},
      {"iq3_s", 256, 110, Iq3S, {0}},
      {"iq4_nl", 32, 18, Iq4Nl, {0}},
      {"iq4_xs", 256, 136, Iq4Xs, {0}},
      {"tq1_0", 256, 54, Tq1_0, {52}},
      {"tq2_0", 256, 66, Tq2_0, {64}},
  };
  const auto found = std::ranges::find(blocks, ir::Name(dtype), &Block::type);
  return found == blocks.end() ? nullptr : &*found;
}

}  // namespace tilejit::reference
