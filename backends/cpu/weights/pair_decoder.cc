#include "backends/cpu/weights/pair_decoder.h"

#include <bit>
#include <vector>

#include "backends/cpu/emit/lanes.h"
#include "backends/cpu/emit/lookup.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using llvm::Value;

uint16_t Bf16Of(const ir::Encoding& encoding, uint32_t code) {
  return std::bit_cast<uint32_t>(encoding.Decode(code)) >> 16;
}

Value* NibblePair(Emitter& e, const ir::Encoding& encoding, Value* words, int pair) {
  std::vector<uint16_t> table(16);
  for (uint32_t code = 0; code < table.size(); ++code) table[code] = Bf16Of(encoding, code);
  return LookUpHalves(e, table, e.As(DType::kI16, e.CreateLShr(words, 4 * pair)));
}

// A byte has too few digits to leave any in the low half of its f32.
Value* SignedPair(Emitter& e, Value* words, int pair) {
  const auto bits = [&](int byte) {
    return Lanes(e, words).ShiftLeft(24 - 8 * byte).ShiftRight(24).ToFloat().Bits();
  };
  return bits(pair + 2) | Lanes(e, e.CreateLShr(bits(pair), 16));
}

// The sign and the magnitude move to their places, and a table has what is then to be added. That
// is the difference of the exponents' biases, except for NaN and the subnormals.
Value* E4m3Pair(Emitter& e, const ir::Encoding& encoding, Value* words, int pair) {
  constexpr int kMagnitude = 0x7F, kSpecials = 9, kDigitsGained = 4;
  // One more than the magnitude, wrapped, puts all those first.
  std::vector<uint16_t> addends(16);
  for (uint32_t index = 0; index < addends.size(); ++index) {
    const uint32_t magnitude = (index - 1) & kMagnitude;
    addends[index] = Bf16Of(encoding, magnitude) - (magnitude << kDigitsGained);
  }
  const Lanes bytes(e, e.As(DType::kI8, words));
  Value* indices = e.As(DType::kI16, bytes.Plus(1).Masked(kMagnitude).AtMost(kSpecials));
  const Lanes halves(e, e.As(DType::kI16, words));
  const Lanes moved = halves.ShiftLeft(8 - 8 * pair).ShiftRight(8 - kDigitsGained);
  return moved.Masked(-0x8000 | kMagnitude << kDigitsGained) +
         Lanes(e, LookUpHalves(e, addends, e.CreateLShr(indices, 8 * pair)));
}

}  // namespace

int ValueInPairs(const ir::WeightFormat& format, int position) {
  const int pairs = PairsInWord(format), within = position % (2 * pairs);
  return position - within + within / 2 + within % 2 * pairs;
}

Value* DecodePair(Emitter& e, const ir::WeightFormat& format, Value* words, int pair) {
  const ir::Encoding& encoding = format.code.encoding;
  return e.As(DType::kI32, format.code.bits() == 4 ? NibblePair(e, encoding, words, pair)
                           : encoding.is_integer() ? SignedPair(e, words, pair)
                                                   : E4m3Pair(e, encoding, words, pair));
}

}  // namespace tilejit::cpu
