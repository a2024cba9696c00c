#include "backends/cpu/weights/row_decoder.h"

#include <algorithm>

#include "backends/cpu/emit/scalar_ops.h"
#include "backends/cpu/weights/field_reader.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using ir::kActivationGroup;
using llvm::Value;

// One load spans all the words. A short word is never asked for along with others.
Value* WordsOfBlock(Emitter& e, const ir::WeightFormat& format, Value* block,
                    const std::vector<int>& first_bytes) {
  const auto [first, last] = std::ranges::minmax(first_bytes);
  const int bytes = format.WordAt(first).bytes;
  const DType stored = bytes == 1 ? DType::kU8 : bytes == 2 ? DType::kI16 : DType::kI32;
  Value* words = e.Load(stored, (last - first) / kWordBytes + 1, e.At(block, first));
  words = e.CreateZExt(words, e.VectorOf(DType::kI32, LaneCount(words)));
  return e.Shuffle(words, words, first_bytes.size(), [&, first = first](int lane) {
    return (first_bytes[lane] - first) / kWordBytes;
  });
}

}  // namespace

void DecodeAlongRow(Emitter& e, const ir::WeightFormat& format, const WeightRows& row, Value* unit,
                    absl::FunctionRef<void(int, Value*)> use) {
  Value* block = e.At(row.starts()[0], unit, format.unit_bytes());
  FieldReader reader(e, format, [&](const std::vector<int>& first_bytes) {
    return WordsOfBlock(e, format, block, first_bytes);
  });
  const int group = GroupValues(format, row.weights());
  // A lane for each group of the unit.
  ScaleFactors factors;
  std::vector<int> firsts;
  for (int first = 0; first < format.unit_values(); first += group) firsts.push_back(first);
  if (format.has_separate_scales()) {
    const auto at = [&](int first) {
      return row.SeparateFactors(e.Add(e.Mul(unit, format.unit_values()), first));
    };
    factors = at(0);
    if (firsts.size() > 1) {
      const ScaleFactors second = at(group);
      factors.scale = e.Join({factors.scale, second.scale});
      if (factors.zero) factors.zero = e.Join({factors.zero, second.zero});
    }
  } else {
    factors = reader.Factors(firsts);
  }
  factors = WithUnit(e, format, factors, firsts.size());

  std::vector<Quad> quads = QuadsOf(format, kActivationGroup);
  std::ranges::sort(quads);
  std::array<int, kActivationGroup> byte_of{};
  for (int byte = 0; byte < kActivationGroup; ++byte) byte_of[quads[byte / 4][byte % 4]] = byte;
  for (int first = 0; first < format.unit_values(); first += kActivationGroup) {
    Value* bytes = e.As(DType::kI8, reader.Codes(Shifted(quads, first), /*bias=*/0));
    bytes = e.Shuffle(bytes, bytes, kActivationGroup, [&](int value) { return byte_of[value]; });
    const auto spread = [&](Value* lanes) -> Value* {
      if (!lanes) return nullptr;
      return e.Shuffle(lanes, lanes, kActivationGroup, [&](int i) { return (first + i) / group; });
    };
    const ScaleFactors own{spread(factors.scale), spread(factors.minimum), spread(factors.zero)};
    Value* codes = CodesToFloats(e, format, EmitCast(e, bytes, DType::kI8, DType::kI32));
    use(first, own.Apply(e, codes));
  }
}

void WriteDequantized(Frame& frame, const tile::op::Load& load, Rows to) {
  Emitter& e = frame.emitter();
  const ir::WeightFormat& format = FormatOf(*load.format);
  const Weights weights = Weights::Of(frame, load);
  constexpr int kRowsAhead = 64;
  e.Loop(e.Int(0), weights.count, 1, [&](Value* index) {
    const WeightRows row(e, weights, index, 1);
    e.Loop(e.Int(0), e.Div(weights.depth, format.unit_values()), 1, [&](Value* unit) {
      e.Prefetch(
          e.At(e.At(row.starts()[0], weights.rows.pitch, kRowsAhead), unit, format.unit_bytes()),
          /*level=*/2);
      Value* start = e.At(to.Row(e, index), unit, format.unit_values() * kWordBytes);
      DecodeAlongRow(e, format, row, unit, [&](int first, Value* values) {
        e.Store(values, e.At(start, first * kWordBytes));
      });
    });
  });
}

}  // namespace tilejit::cpu
