#include "backends/cpu/matmul/left_rows.h"

#include "backends/cpu/emit/lanes.h"
#include "backends/cpu/emit/scalar_ops.h"
#include "backends/cpu/matmul/decode.h"
#include "backends/cpu/rows/row_reader.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using ir::kGroupValues;
using llvm::Value;

LeftLayout QuantizedLayout(const Scheme& scheme, int parts, int part_lanes) {
  const int scales_at = parts * kGroupValues * ByteSize(scheme.left);
  const int scale_bytes = parts * part_lanes * kWordBytes;
  return {.step_depth = parts * kGroupValues,
          .step_bytes = scales_at + (scheme.corrects() ? 2 : 1) * scale_bytes,
          .parts = parts,
          .part_lanes = part_lanes,
          .scales_at = scales_at,
          .corrections_at = scales_at + scale_bytes};
}

// For each element of a microkernel's sums, the total of the group's codes that it meets.
Lanes SumsOfCodes(const Scheme& scheme, const LeftLayout& layout, Lanes codes) {
  Emitter& e = codes.emitter();
  for (int half = kGroupValues / 2; half >= layout.part_lanes * scheme.depth_per_word();
       half /= 2) {
    codes = Lanes(e, e.Part(codes, 0, half)) + Lanes(e, e.Part(codes, half, half));
  }
  const int count = layout.part_lanes * (scheme.narrow && !scheme.format->has_offsets() ? 2 : 1);
  for (int half = LaneCount(codes) / 2; half >= count; half /= 2) {
    const auto side = [&](int odd) {
      return Lanes(e, e.Shuffle(codes, codes, half, [odd](int i) { return 2 * i + odd; }));
    };
    codes = side(0) + side(1);
  }
  return codes;
}

// The op `quantize` on one group, stored as part `part` of the step at `step`.
void QuantizeGroup(const Scheme& scheme, const LeftLayout& layout, Lanes x, Value* step,
                   Value* part) {
  Emitter& e = x.emitter();
  // As integers, magnitudes keep their order, and a NaN is the largest.
  Value* largest = e.CreateIntMaxReduce(x.Abs().Bits(), /*IsSigned=*/true);
  const Lanes magnitude = Lanes(e, e.CreateVectorSplat(1, largest)).FromBits();
  const Lanes quotient = magnitude / magnitude.Of(Highest(DType::kI8));
  // An infinite scale meets codes that are all 0, so it may as well be NaN.
  const Lanes scale = quotient + (quotient - quotient);
  const Lanes divisor = scale.Equals(scale.Of(0)).Select(scale.Of(1), scale);
  // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
  const Lanes magic = x.Of(0x1.8p23);
  const Lanes rounded =
      (x / Lanes(e, e.Repeat(divisor, kGroupValues)) + magic).Bits() - magic.Bits();
  const Lanes codes = rounded.AtLeast(-Highest(DType::kI8)).AtMost(Highest(DType::kI8));

  Value* ordered =
      e.Shuffle(codes, codes, kGroupValues, [&](int i) { return DepthOfElement(scheme, i); });
  Value* words = e.As(DType::kI32, EmitCast(e, ordered, DType::kI32, scheme.left));
  Value* own = e.At(step, part, layout.part_lanes * kWordBytes);
  const int run = layout.parts == 1 ? LaneCount(words) : layout.part_lanes;
  for (int word = 0; word < LaneCount(words); word += run) {
    e.Store(e.Part(words, word, run), e.At(own, word * layout.parts * kWordBytes));
  }
  e.Store(e.Repeat(scale.Times(1.0 / scheme.code_factor()), layout.part_lanes),
          e.At(own, layout.scales_at));
  if (!scheme.corrects()) return;
  const Lanes sums = SumsOfCodes(scheme, layout, {e, ordered});
  Value* correction = scheme.format->has_offsets()
                          ? sums.Times(-1).ToFloat() * Lanes(e, e.Repeat(scale, layout.part_lanes))
                          : EmitCast(e, sums.Times(-scheme.bias * scheme.code_factor()),
                                     DType::kI32, scheme.narrow ? DType::kI16 : DType::kI32);
  e.Store(correction, e.At(own, layout.corrections_at));
}

// A row whose steps hold even depths first.
void StoreDeinterleaved(Emitter& e, const LeftLayout& layout, Value* depth, bool ragged,
                        absl::FunctionRef<Value*(Value*, int)> read, Value* row) {
  const int step = layout.step_depth;
  Value* whole = ragged ? e.RoundDown(depth, step) : depth;
  e.Loop(e.Int(0), whole, step, [&](Value* col) {
    Value* values = read(col, step);
    const auto source = [&](int i) { return i % (step / 2) * 2 + i / (step / 2); };
    e.Store(e.Shuffle(values, values, step, source), e.At(row, col, kWordBytes));
  });
  if (!ragged) return;
  e.Loop(whole, depth, 1, [&](Value* col) {
    Value* within = e.CreateSub(col, whole);
    Value* place = e.CreateAdd(e.Div(within, 2), e.Mul(e.CreateAnd(within, 1), step / 2));
    e.Store(read(col, 1), e.At(row, e.CreateAdd(whole, place), kWordBytes));
  });
}

}  // namespace

LeftLayout LeftLayout::ForVectors(const Isa& isa, const Scheme& scheme) {
  // More groups to a step would leave much of the last one empty at the usual depths.
  const int parts = std::min(isa.lanes, 8);
  if (scheme.quantized) return QuantizedLayout(scheme, parts, isa.lanes / parts);
  const int depth = scheme.format ? kGroupValues : isa.lanes * scheme.depth_per_word();
  return {depth, depth * ByteSize(scheme.left), scheme.splits() > 1};
}

LeftLayout LeftLayout::ForWords(const Scheme& scheme) {
  if (scheme.quantized) return QuantizedLayout(scheme, 1, 1);
  return {scheme.depth_per_word(), scheme.splits() * kWordBytes};
}

void ConvertRows(Frame& frame, tile::Value left, const Scheme& scheme, const LeftLayout& layout,
                 Value* first, Value* count, Rows to) {
  Emitter& e = frame.emitter();
  const tile::TileType& type = frame.type(left);
  Value* depth = frame.Index(type.valid_cols);
  const bool ragged = frame.RangeOf(type.valid_cols).multiple % layout.step_depth != 0;
  e.Loop(e.Int(0), count, 1, [&](Value* row) {
    Value* start = to.Row(e, row);
    if (ragged) {
      Value* last = e.At(start, e.Div(e.Add(depth, -1), layout.step_depth), layout.step_bytes);
      e.Store(e.Zeros(DType::kI32, layout.step_bytes / kWordBytes), last);
    }
    RowReader reader(frame, left, e.CreateAdd(first, row));
    const auto read = [&](Value* col, int lanes) {
      return EmitCast(e, reader.Read(col, lanes), type.dtype,
                      scheme.quantized ? DType::kF32 : scheme.left);
    };
    if (scheme.quantized) {
      e.Loop(e.Int(0), e.Div(depth, kGroupValues), 1, [&](Value* group) {
        QuantizeGroup(scheme, layout, {e, read(e.Mul(group, kGroupValues), kGroupValues)},
                      e.At(start, e.Div(group, layout.parts), layout.step_bytes),
                      e.CreateURem(group, e.Int(layout.parts)));
      });
    } else if (layout.deinterleaved) {
      StoreDeinterleaved(e, layout, depth, ragged, read, start);
    } else {
      ForEachVector(frame, type.valid_cols, [&](Value* col, int lanes) {
        e.Store(read(col, lanes), e.At(start, col, ByteSize(scheme.left)));
      });
    }
  });
}

}  // namespace tilejit::cpu
