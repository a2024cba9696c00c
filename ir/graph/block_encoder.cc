#include "ir/graph/block_encoder.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "ir/formats/weight_format.h"

namespace tilejit::ir {
namespace {

struct RoundedBlocks {
  Expr codes;  // i32
  Expr scale;
  std::optional<Expr> least;
};

Expr Truncated(Expr x) { return Cast(x, DType::kI32); }

Expr BitsOf(Expr x, DType integer) {
  return x.Apply(primitive::Map{ScalarOp::kBitcast}, {}, integer, x.shape());
}

Expr InverseOrZero(Expr scale) {
  const Expr zero = scale.Number(0.0);
  return Select(Equal(scale, zero), zero, 1 / scale);
}

// `magnitude`, with the sign of each block's first candidate.
Expr SignedAsFirst(Expr magnitude, Expr is_candidate, Expr is_negative) {
  const Expr place = Cast(Iota(magnitude.builder(), is_candidate.width()), DType::kF32);
  // A key's size is the greater, the earlier its candidate stands, and its sign is that one's.
  const Expr size = Select(is_candidate, place.Number(place.width()) - place, place.Number(0.0));
  const Expr key = Select(is_negative, -size, size);
  return Select(Less(RowMax(key), RowMax(size)), -magnitude, magnitude);
}

// The first value of each block that has the greatest magnitude; +0 in a block of zeros.
Expr SignedExtreme(Expr blocks) {
  const Expr magnitude = RowMax(Abs(blocks));
  return SignedAsFirst(magnitude, Equal(Abs(blocks), magnitude), Less(blocks, blocks.Number(0.0)));
}

// The least value of each block. Of two zeros, a reduction may give either, and this the first.
Expr FirstLeast(Expr blocks) {
  const Expr least = Reduce(ScalarOp::kMin, blocks);
  const Expr bits = BitsOf(blocks, DType::kI32);
  return SignedAsFirst(Abs(least), Equal(blocks, least), Less(bits, bits.Number(0.0)));
}

RoundedBlocks RoundBlocks(Expr blocks, const WeightFormat& format) {
  const auto [lowest, highest] = format.CodeRange();
  if (format.code.encoding.kind == Encoding::kSigned) {
    const Expr scale = RowMax(Abs(blocks)) / highest;
    const Expr scaled = blocks * InverseOrZero(scale);
    // To nearest, with ties away from zero.
    return {Truncated(scaled + scaled) - Truncated(scaled), scale};
  }
  const auto unsigned_codes = [&](Expr scaled) {
    const Expr codes = Truncated(scaled + (format.code.encoding.zero + 0.5));
    return Min(codes, codes.Number(Dim((1 << format.code.bits()) - 1)));
  };
  if (format.minimums.empty()) {
    // There is one more negative code than positive ones, and the extreme takes it.
    const Expr scale = SignedExtreme(blocks) / lowest;
    return {unsigned_codes(blocks * InverseOrZero(scale)), scale};
  }
  const Expr least = FirstLeast(blocks);
  const Expr scale = Abs(RowMax(blocks) - least) / highest;
  return {unsigned_codes((blocks - least) * InverseOrZero(scale)), scale, least};
}

// Evenly spaced values whose bits of one plane lie at the same place in consecutive bytes.
struct BitRun {
  int first_bit;
  int first_value;
  int step = 0;
  int count = 1;
};

std::vector<BitRun> RunsOf(const BitPlane& plane, int values) {
  std::vector<BitRun> runs;
  for (int value = 0; value < values; ++value) {
    const auto run = std::ranges::find_if(runs, [&](const BitRun& so_far) {
      return plane.position[value] == so_far.first_bit + 8 * so_far.count &&
             (so_far.count == 1 || value == so_far.first_value + so_far.step * so_far.count);
    });
    if (run == runs.end()) {
      runs.push_back({plane.position[value], value});
    } else {
      run->step = (value - run->first_value) / run->count;
      ++run->count;
    }
  }
  return runs;
}

Expr WithNumber(ScalarOp op, Expr x, int64_t number) {
  const bool shifts = Info(op).kind == ScalarKind::kShift;
  return shifts && number == 0 ? x : Map(op, {x, x.Number(Dim(number))});
}

// Each block's bytes, as i32: zeros, but for the bits of its codes.
Expr PlaceCodes(Expr codes, Expr byte, const WeightFormat& format) {
  std::optional<Expr> bytes;
  int low_bits = 0;
  for (const BitPlane& plane : format.code.parts[0].field.planes) {
    for (const BitRun& run : RunsOf(plane, format.block_values)) {
      const Expr i = byte - byte.Number(Dim(run.first_bit / 8));
      const Expr inside =
          Map(ScalarOp::kAnd, {Less(i.Number(-1.0), i), Less(i, i.Number(Dim(run.count)))});
      const Expr ids = Select(inside, i * run.step + run.first_value, i.Number(-1.0));
      Expr bits = WithNumber(ScalarOp::kShiftRight, Gather(codes, ids, codes.rank() - 1), low_bits);
      bits = WithNumber(ScalarOp::kAnd, bits, (1 << plane.bits) - 1);
      bits = WithNumber(ScalarOp::kShiftLeft, bits, run.first_bit % 8);
      bytes = bytes ? Map(ScalarOp::kOr, {*bytes, bits}) : bits;
    }
    low_bits += plane.bits;
  }
  return *bytes;
}

Expr PlaceHalf(Expr bytes, Expr byte, const Number& field, Expr value) {
  const Expr bits = Cast(BitsOf(Cast(value, DType::kF16), DType::kI16), DType::kI32);
  const int first = field.parts[0].field.planes[0].position[0] / 8;
  for (int i = 0; i < ByteSize(DType::kF16); ++i) {
    bytes = Select(Equal(byte, byte.Number(Dim(first + i))),
                   WithNumber(ScalarOp::kShiftRight, bits, int64_t{8} * i), bytes);
  }
  return bytes;
}

}  // namespace

bool HasBlockEncoder(DType format) {
  const WeightFormat& layout = FormatOf(format);
  const Encoding::Kind code = layout.code.encoding.kind;
  return layout.block_values == kActivationGroup && layout.scales.size() == 1 &&
         layout.scales[0].encoding.kind == Encoding::kF16 &&
         (code == Encoding::kSigned || code == Encoding::kUnsigned);
}

Expr EncodeBlocks(Expr x, DType format) {
  const WeightFormat& layout = FormatOf(format);
  const auto [codes, scale, least] = RoundBlocks(InGroups(x, layout.block_values), layout);
  Shape row(codes.rank(), 1);
  row.back() = layout.block_bytes;
  const Expr byte = Broadcast(Iota(x.builder(), layout.block_bytes), row);
  Expr bytes = PlaceHalf(PlaceCodes(codes, byte, layout), byte, layout.scales[0], scale);
  if (least) bytes = PlaceHalf(bytes, byte, layout.minimums[0], *least);
  return Cast(bytes, DType::kU8);
}

}  // namespace tilejit::ir
