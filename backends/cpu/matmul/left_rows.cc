#include "backends/cpu/matmul/left_rows.h"

#include "llvm/IR/IntrinsicsX86.h"

#include "backends/cpu/emit/lanes.h"
#include "backends/cpu/emit/scalar_ops.h"
#include "backends/cpu/rows/row_reader.h"
#include "backends/cpu/weights/field_reader.h"
#include "backends/cpu/weights/pair_decoder.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using ir::kActivationGroup;
using llvm::Value;

LeftLayout QuantizedLayout(const Scheme& scheme, int parts) {
  LeftLayout layout{scheme.group_values, scheme.group_values * ByteSize(scheme.left)};
  layout.parts = parts;
  const auto next_word = [&] {
    return std::exchange(layout.step_bytes, layout.step_bytes + kWordBytes);
  };
  layout.scale_at = next_word();
  if (scheme.excess() != 0) layout.correction_at = next_word();
  if (scheme.centre != 0) layout.centre_at = next_word();
  // Weights with separate zero points and without may share their rows.
  if (scheme.has_offsets || scheme.format->has_separate_scales())
    layout.negated_sum_at = next_word();
  return layout;
}

// The value of a group whose code is element `position` of the words that meet the weights'.
int ValueAt(const Scheme& scheme, const std::vector<Quad>& quads, int position) {
  constexpr int kEvenThenOdd[] = {0, 2, 1, 3};
  return quads[position / 4]
              [scheme.right == DType::kI8 ? position % 4 : kEvenThenOdd[position % 4]];
}

// Two totals: of the first two codes of every four, and of the last two.
Lanes SumsOfPairs(Lanes codes) {
  Emitter& e = codes.emitter();
  for (int half = LaneCount(codes) / 2; half >= 4; half /= 2) {
    codes = Lanes(e, e.Part(codes, 0, half)) + Lanes(e, e.Part(codes, half, half));
  }
  const auto side = [&](int odd) {
    return Lanes(e, e.Shuffle(codes, codes, 2, [odd](int i) { return 2 * i + odd; }));
  };
  return side(0) + side(1);
}

// `codes` are in the order of the step.
void StoreGroup(const Scheme& scheme, const LeftLayout& layout, Lanes codes, Lanes scale,
                Value* step) {
  Emitter& e = codes.emitter();
  e.Store(EmitCast(e, codes, DType::kI32, scheme.left), step);
  e.Store(scale.Times(1.0 / scheme.code_factor()), e.At(step, layout.scale_at));
  const Lanes pairs = SumsOfPairs(codes);
  const Lanes sum = Lanes(e, e.Part(pairs, 0, 1)) + Lanes(e, e.Part(pairs, 1, 1));
  if (scheme.centre != 0) e.Store(sum.Times(scheme.centre), e.At(step, layout.centre_at));
  if (scheme.excess() != 0) {
    const Lanes correction =
        (scheme.narrow ? pairs : sum).Times(-scheme.excess() * scheme.code_factor());
    e.Store(EmitCast(e, correction, DType::kI32, scheme.narrow ? DType::kI16 : DType::kI32),
            e.At(step, layout.correction_at));
  }
  if (layout.negated_sum_at != 0)
    e.Store(sum.Times(-1).ToFloat() * scale, e.At(step, layout.negated_sum_at));
}

// The scale that the op `quantize` gives one block of activations.
Lanes ScaleOfBlock(Lanes x) {
  Emitter& e = x.emitter();
  // As integers, magnitudes keep their order, and a NaN is the largest.
  Value* largest = e.CreateIntMaxReduce(x.Abs().Bits(), /*IsSigned=*/true);
  const Lanes magnitude = Lanes(e, e.CreateVectorSplat(1, largest)).FromBits();
  const Lanes quotient = magnitude / magnitude.Of(Highest(DType::kI8));
  // An infinite scale meets codes that are all 0, so it may as well be NaN.
  return quotient + (quotient - quotient);
}

// The group's codes, which are stored as the steps from `steps` on.
void QuantizeGroup(const Scheme& scheme, const LeftLayout& layout, Lanes x, Lanes scale,
                   Value* steps) {
  Emitter& e = x.emitter();
  const Lanes divisor = scale.Equals(scale.Of(0)).Select(scale.Of(1), scale);
  // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
  const Lanes magic = x.Of(0x1.8p23);
  const Lanes rounded =
      (x / Lanes(e, e.Repeat(divisor, kActivationGroup)) + magic).Bits() - magic.Bits();
  const Lanes codes = rounded.AtLeast(-Highest(DType::kI8)).AtMost(Highest(DType::kI8));

  const std::vector<Quad> quads = QuadsOf(*scheme.format, scheme.group_values);
  for (int first = 0; first < kActivationGroup; first += scheme.group_values) {
    Value* ordered = e.Shuffle(codes, codes, scheme.group_values,
                               [&](int i) { return first + ValueAt(scheme, quads, i); });
    StoreGroup(scheme, layout, {e, ordered}, scale, e.At(steps, layout.RowBytes(first)));
  }
}

// In a layout with parts: the first word of activation group number `group` of `groups`.
Value* PlaceOfPart(Emitter& e, const LeftLayout& layout, Value* group, Value* groups, Value* row) {
  Value* run = e.RoundDown(group, layout.parts);
  Value* part = e.CreateSub(group, e.Min(run, e.Add(groups, -layout.parts)));
  return e.At(e.At(row, run, layout.RowBytes(kActivationGroup)), part, kWordBytes);
}

// Has `write` write activation group number `group` of `groups`, and puts it in its place.
void PlaceGroup(Emitter& e, const LeftLayout& layout, Value* group, Value* groups, Value* row,
                absl::FunctionRef<void(Value*)> write) {
  const int64_t bytes = layout.RowBytes(kActivationGroup);
  if (layout.parts == 1) return write(e.At(row, group, bytes));
  Value* whole = e.StackBytes(bytes);
  write(whole);
  Value* place = PlaceOfPart(e, layout, group, groups, row);
  for (int at = 0; at < bytes; at += kWordBytes) {
    e.Store(e.Load(DType::kI32, 1, e.At(whole, at)), e.At(place, at * layout.parts));
  }
}

// A negative id gives zeros.
void CopyQuantizedRow(Frame& frame, const tile::op::Load& load, const LeftLayout& layout,
                      Value* row, Value* groups, Value* to) {
  Emitter& e = frame.emitter();
  Value* from = frame.RowsAt(load.from).Row(e, row);
  Value* live = e.getTrue();
  if (load.ids) {
    Value* id =
        e.CreateExtractElement(RowReader(frame, *load.ids, row).Read(e.Int(0), 1), uint64_t{0});
    live = e.CreateIsNotNeg(id);
    from = e.CreateSelect(
        live, Rows{from, frame.Index(load.id_stride)}.Row(e, e.CreateSExt(id, e.getInt64Ty())), to);
  }
  const int64_t bytes = layout.RowBytes(kActivationGroup);
  const auto copy = [&](Value* source, Value* place, int words) {
    e.Store(e.CreateSelect(live, e.Load(DType::kI32, words, source), e.Zeros(DType::kI32, words)),
            place);
  };
  if (layout.parts == 1) {
    const int step = e.isa().lanes * kWordBytes;
    Value* all = e.Mul(groups, bytes);
    Value* whole = e.RoundDown(all, step);
    e.Loop(e.Int(0), whole, step,
           [&](Value* at) { copy(e.At(from, at), e.At(to, at), e.isa().lanes); });
    return e.Loop(whole, all, kWordBytes,
                  [&](Value* at) { copy(e.At(from, at), e.At(to, at), 1); });
  }
  e.Loop(e.Int(0), groups, 1, [&](Value* group) {
    Value* place = PlaceOfPart(e, layout, group, groups, to);
    for (int at = 0; at < bytes; at += kWordBytes) {
      copy(e.At(e.At(from, group, bytes), at), e.At(place, at * layout.parts), 1);
    }
  });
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

void StoreInPairs(Emitter& e, const Scheme& scheme, const LeftLayout& layout, Value* depth,
                  absl::FunctionRef<Value*(Value*, int)> read, Value* row) {
  const int count = std::min(layout.step_depth, kActivationGroup);
  e.Loop(e.Int(0), e.Div(depth, layout.step_depth), 1, [&](Value* group) {
    Value* step = e.At(row, group, layout.step_bytes);
    const auto store = [&](Value* within, LlvmValues sums) {
      Value* values = read(e.CreateAdd(e.Mul(group, layout.step_depth), within), count);
      e.Store(e.Shuffle(values, values, count,
                        [&](int position) { return ValueInPairs(*scheme.format, position); }),
              e.At(step, within, ByteSize(scheme.left)));
      for (Value*& sum : sums)
        sum = e.CreateFSub(sum, EmitCast(e, values, scheme.left, DType::kF32));
      return sums;
    };
    const LlvmValues zeros(scheme.has_offsets ? 1 : 0, e.Zeros(DType::kF32, count));
    for (Value* sum : e.Loop(e.Int(0), e.Int(layout.step_depth), count, zeros, store)) {
      for (int half = count / 2; half > 0; half /= 2) {
        sum = e.CreateFAdd(e.Part(sum, 0, half), e.Part(sum, half, half));
      }
      e.Store(sum, e.At(step, layout.negated_sum_at));
    }
  });
}

// The f32 tile that is rounded to give `left`, if the machine can do that as it converts the rows.
// Its instruction takes subnormals as 0, but so does the multiply that follows.
std::optional<tile::Value> UnroundedSource(const Frame& frame, tile::Value left,
                                           const Scheme& scheme) {
  left = frame.BeforeMoves(left);
  if (scheme.left != DType::kBF16 || frame.emitter().isa().emulated || frame.stored(left))
    return std::nullopt;
  const auto* map = frame.recipe(left).As<tile::op::Map>();
  const bool rounds =
      map && map->op == ir::ScalarOp::kCast && frame.type(map->operands[0]).dtype == DType::kF32;
  return rounds ? std::optional(map->operands[0]) : std::nullopt;
}

Value* RoundToBf16(Emitter& e, Value* floats) {
  LlvmValues parts;
  for (int first = 0; first < LaneCount(floats); first += 16) {
    parts.push_back(
        e.As(DType::kBF16, e.CreateIntrinsic(llvm::Intrinsic::x86_avx512bf16_cvtneps2bf16_512, {},
                                             {e.Part(floats, first, 16)})));
  }
  return e.Join(parts);
}

}  // namespace

LeftLayout LeftLayout::ForVectors(const Isa& isa, const Scheme& scheme) {
  const int depth = scheme.format ? kActivationGroup : isa.lanes * scheme.depth_per_word();
  return {depth, depth * ByteSize(scheme.left), scheme.splits() > 1};
}

LeftLayout LeftLayout::ForWords(const Scheme& scheme, int parts) {
  if (scheme.quantizes_left) return QuantizedLayout(scheme, parts);
  if (!scheme.decodes_pairs) return {scheme.depth_per_word(), scheme.splits() * kWordBytes};
  const int bytes = scheme.group_values * ByteSize(scheme.left);
  return {.step_depth = scheme.group_values,
          .step_bytes = bytes + (scheme.has_offsets ? kWordBytes : 0),
          .negated_sum_at = bytes};
}

const tile::op::Load* QuantizedLoad(const Frame& frame, tile::Value left) {
  const auto* load = frame.stored(left) ? nullptr : frame.recipe(left).As<tile::op::Load>();
  return load && load->quantized_for ? load : nullptr;
}

void ConvertRows(Frame& frame, tile::Value left, const Scheme& scheme, const LeftLayout& layout,
                 Value* first, Value* count, Rows to) {
  Emitter& e = frame.emitter();
  const tile::TileType& type = frame.type(left);
  Value* depth = frame.Index(type.valid_cols);
  const bool ragged = frame.RangeOf(type.valid_cols).multiple % layout.RunDepth() != 0;
  const std::optional<tile::Value> unrounded = UnroundedSource(frame, left, scheme);
  Value* scales =
      scheme.quantizes_left ? frame.Allocate(type.cols / kActivationGroup * kWordBytes) : nullptr;
  const int64_t run_bytes = layout.RowBytes(layout.RunDepth());
  e.Loop(e.Int(0), count, 1, [&](Value* row) {
    Value* start = to.Row(e, row);
    if (ragged) {
      Value* last = e.At(start, e.Div(e.Add(depth, -1), layout.RunDepth()), run_bytes);
      e.Store(e.Zeros(DType::kI32, run_bytes / kWordBytes), last);
    }
    if (const tile::op::Load* load = QuantizedLoad(frame, left)) {
      return CopyQuantizedRow(frame, *load, layout, e.CreateAdd(first, row),
                              e.Div(depth, kActivationGroup), start);
    }
    RowReader reader(frame, unrounded.value_or(left), e.CreateAdd(first, row));
    const auto read = [&](Value* col, int lanes) {
      if (unrounded && lanes >= 16) return RoundToBf16(e, reader.Read(col, lanes));
      return EmitCast(e, reader.Read(col, lanes), unrounded ? DType::kF32 : type.dtype,
                      scheme.quantizes_left ? DType::kF32 : scheme.left);
    };
    if (scheme.quantizes_left) {
      Value* groups = e.Div(depth, kActivationGroup);
      const auto values = [&](Value* group) {
        return Lanes(e, read(e.Mul(group, kActivationGroup), kActivationGroup));
      };
      // In one loop, a group's steps would be too long a chain for the processor to overlap groups.
      const int in_block = scheme.x_block / kActivationGroup;
      e.Loop(e.Int(0), groups, in_block, [&](Value* first) {
        LlvmValues block;
        for (int i = 0; i < in_block; ++i) block.push_back(values(e.Add(first, i)));
        e.Store(e.Repeat(ScaleOfBlock({e, e.Join(block)}), in_block),
                e.At(scales, first, kWordBytes));
      });
      e.Loop(e.Int(0), groups, 1, [&](Value* group) {
        const Lanes scale(e, e.Load(DType::kF32, 1, e.At(scales, group, kWordBytes)));
        PlaceGroup(e, layout, group, groups, start, [&](Value* steps) {
          QuantizeGroup(scheme, layout, values(group), scale, steps);
        });
      });
    } else if (scheme.decodes_pairs) {
      StoreInPairs(e, scheme, layout, depth, read, start);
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
