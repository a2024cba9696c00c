#include "backends/cpu/weights/column_decoder.h"

#include "backends/cpu/emit/lanes.h"
#include "backends/cpu/emit/transpose.h"

namespace tilejit::cpu {

using ir::DType;
using llvm::Value;

ColumnDecoder::ColumnDecoder(Emitter& e, const ir::WeightFormat& format, const WeightRows& rows,
                             Value* unit)
    : e_(e),
      format_(format),
      rows_(rows),
      unit_(unit),
      quads_(QuadsOf(format, GroupValues(format, rows.weights()))),
      reader_(e, format, [this](const std::vector<int>& first_bytes) {
        const ir::WeightFormat::Word word = format_.WordAt(first_bytes[0]);
        if (const auto known = words_.find(word.first_byte); known != words_.end()) {
          return known->second;
        }
        if (rows_.weights().packed) return LoadPacked(word);
        Value* permuted = LoadPermuted(word);
        return permuted ? permuted : LoadTransposed(word);
      }) {
  reader_.LookUpGrid();
}

// Loading a word again is cheaper than keeping it, so only the latest is kept.
Value* ColumnDecoder::LoadPacked(ir::WeightFormat::Word word) {
  const int lanes = e_.isa().lanes;
  const DType stored = word.bytes == 1 ? DType::kU8 : word.bytes == 2 ? DType::kI16 : DType::kI32;
  Value* block = e_.At(rows_.starts()[0], unit_, lanes * format_.unit_bytes());
  Value* words = e_.CreateZExt(e_.LoadAgain(stored, lanes, e_.At(block, lanes * word.first_byte)),
                               e_.VectorOf(DType::kI32, lanes));
  words_ = {{word.first_byte, words}};
  return words;
}

// One vector spans a few small units that are neighbours, and AVX-512 can pick 16-bit halves from
// any place of two vectors.
Value* ColumnDecoder::LoadPermuted(ir::WeightFormat::Word word) {
  const Isa& isa = e_.isa();
  const int halves = 2 * isa.lanes, stride = format_.unit_bytes();
  const int units = ir::CeilDiv(2 * halves, stride);
  // How many of each unit's bytes the vector holds.
  const int reach = 2 * halves - (units - 1) * stride;
  const bool pays = units >= 4 || word.bytes < kWordBytes;
  if (!isa.Has("+avx512bw") || stride % 2 != 0 || rows_.parts() % units != 0 ||
      reach < word.bytes || !pays) {
    return nullptr;
  }
  const int first =
      word.first_byte + word.bytes <= reach ? 0 : std::min(word.first_byte, stride - reach);
  Value* offset = e_.Add(e_.Mul(unit_, stride), first);
  const auto span = [&](int lane) {
    Value*& loaded = spans_[{lane, first}];
    if (!loaded) loaded = e_.Load(DType::kI16, halves, e_.At(rows_.starts()[lane], offset));
    return loaded;
  };
  Value* words = nullptr;
  for (int lane = 0; lane < isa.lanes; lane += 2 * units) {
    Value* picked = e_.Shuffle(span(lane), span(lane + units), halves, [&](int half) {
      const int unit = half / 2 % (2 * units);
      const int byte =
          unit % units * stride + word.first_byte - first + half % 2 * (word.bytes - 2);
      return unit / units * halves + byte / 2;
    });
    picked = e_.As(DType::kI32, picked);
    words = words ? e_.Shuffle(words, picked, isa.lanes,
                               [&](int i) { return i < lane ? i : isa.lanes + i; })
                  : picked;
  }
  return words_[word.first_byte] = words;
}

// Four words come at a time, lined up with the codes and never from outside the unit.
Value* ColumnDecoder::LoadTransposed(ir::WeightFormat::Word word) {
  constexpr int kChunk = 4 * kWordBytes;
  const int codes_at =
      format_.WordAt(format_.code.parts[0].field.planes[0].position[0] / 8).first_byte;
  int first = word.first_byte - ((word.first_byte - codes_at) % kChunk + kChunk) % kChunk;
  if (first < 0) first = word.first_byte % kWordBytes;
  if (first + kChunk > format_.unit_bytes()) first = format_.unit_bytes() - kChunk;
  // A short word at the unit's end is the high half of the last chunk's last word.
  const int skew = (word.first_byte - first) % kWordBytes;
  if (word.bytes == kWordBytes) first -= (kWordBytes - skew) % kWordBytes;

  LlvmValues sources;
  Value* offset = e_.Mul(unit_, format_.unit_bytes());
  for (Value* start : rows_.starts()) sources.push_back(e_.At(e_.At(start, offset), first));
  const LlvmValues chunk = cpu::LoadTransposed(e_, sources);
  for (int i = 0; i < 4; ++i) words_.try_emplace(first + i * kWordBytes, chunk[i]);
  if (!words_.contains(word.first_byte))
    words_[word.first_byte] = e_.CreateLShr(chunk[3], 8 * skew);
  return words_[word.first_byte];
}

Value* ColumnDecoder::Codes(int first, int index, int bias) {
  return reader_.Codes(Shifted(std::vector<Quad>(e_.isa().lanes, quads_[index]), first), bias);
}

void ColumnDecoder::ForEachValue(int first, absl::FunctionRef<void(int, Value*)> use) {
  const ScaleFactors factors = Factors(first);
  for (int i = 0; i < std::ssize(quads_); ++i) {
    Value* words = Codes(first, i, /*bias=*/0);
    for (int byte = 0; byte < 4; ++byte) {
      const Lanes code = Lanes(e_, words).ShiftLeft(24 - 8 * byte).ShiftRight(24);
      use(first + quads_[i][byte], factors.Apply(e_, CodesToFloats(e_, format_, code)));
    }
  }
}

ScaleFactors ColumnDecoder::Factors(int first) {
  const int lanes = e_.isa().lanes;
  const ScaleFactors factors =
      format_.has_separate_scales()
          ? rows_.SeparateFactors(e_.Add(e_.Mul(unit_, format_.unit_values()), first))
          : reader_.Factors(std::vector<int>(lanes, first));
  return WithUnit(e_, format_, factors, lanes);
}

}  // namespace tilejit::cpu
