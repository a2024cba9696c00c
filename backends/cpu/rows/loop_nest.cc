#include "backends/cpu/rows/loop_nest.h"

#include <algorithm>
#include <bit>
#include <set>

#include "backends/cpu/emit/scalar_ops.h"
#include "backends/cpu/rows/row_reader.h"

namespace tilejit::cpu {
namespace {

using llvm::Value;

// An index as the sum of a constant and of other values.
struct Addends {
  explicit Addends(Value* index) { Add(index); }

  void Add(Value* index) {
    if (const auto* number = llvm::dyn_cast<llvm::ConstantInt>(index)) {
      constant += number->getZExtValue();
    } else if (auto* sum = llvm::dyn_cast<llvm::BinaryOperator>(index);
               sum && sum->getOpcode() == llvm::Instruction::Add && values.size() < kMostValues) {
      for (Value* operand : sum->operands()) Add(operand);
    } else {
      values.push_back(index);
    }
  }

  static constexpr size_t kMostValues = 16;

  uint64_t constant = 0;
  LlvmValues values;
};

// Whether both store every other column, and `odd` fills the gaps of `even`.
bool Interleave(const Frame& frame, const Sink& even, const Sink& odd) {
  const tile::Address *a = even.address, *b = odd.address;
  if (!a || !b || a->col_stride != 2 || b->col_stride != 2 || a->buffer != b->buffer ||
      a->row_stride != b->row_stride || a->slice != b->slice)
    return false;
  const Addends first(frame.Index(a->offset)), second(frame.Index(b->offset));
  return first.values == second.values && first.constant + 1 == second.constant;
}

class LoopNestWriter {
 public:
  LoopNestWriter(Frame& frame, const std::vector<Sink>& sinks, const std::vector<Ahead>& ahead)
      : frame_(frame),
        e_(frame.emitter()),
        sinks_(sinks),
        ahead_(ahead),
        type_(frame.type(sinks.back().tile)),
        reduce_(sinks.back().reduce) {
    for (const Sink& sink : sinks) tiles_.push_back(sink.tile);
    for (size_t even = 0; even < sinks.size(); ++even) {
      for (size_t odd = 0; odd < sinks.size(); ++odd) {
        if (paired_.contains(even) || paired_.contains(odd)) continue;
        if (!Interleave(frame, sinks[even], sinks[odd])) continue;
        pairs_.emplace_back(even, odd);
        paired_.insert({even, odd});
      }
    }
  }

  void WriteRow(Value* row) {
    RowReader reader(frame_, tiles_, row);
    const auto start = [&](int lanes) {
      return reduce_ ? LlvmValues{Identity(lanes)} : LlvmValues{};
    };
    const auto body = [&](Value* col, int lanes, LlvmValues so_far) {
      if (lanes > 1) Fetch(row, col, lanes);
      const LlvmValues values = reader.ReadAll(col, lanes);
      StoreAll(row, col, values);
      // The new value goes first: the test for NaN is then off the loop's critical path.
      if (reduce_)
        so_far[0] = Combine(InOwnLane(values.back(), col, LaneCount(so_far[0])), so_far[0]);
      return so_far;
    };
    if (const int lanes = OverlappingLanes(); lanes > 0) {
      // The last vector is read first, since the loop may store over what it is computed from.
      const int64_t width = *type_.valid_cols.constant();
      Value* col = e_.Int(width - lanes);
      const LlvmValues last = reader.ReadAll(col, lanes);
      ForEachVector(frame_, width / lanes * lanes, {VectorsPerTrip(), start, body});
      return StoreAll(row, col, last);
    }
    const LlvmValues parts =
        ForEachVector(frame_, type_.valid_cols, {VectorsPerTrip(), start, body});
    if (!reduce_) return;
    Value* total = parts[0];
    for (int half = LaneCount(total) / 2; half > 0; half /= 2) {
      total = Combine(e_.Part(total, 0, half), e_.Part(total, half, half));
    }
    e_.Store(total, sinks_.back().to.Row(e_, row));
  }

 private:
  // The lanes of a vector that ends the row, and overlaps the one before it; or 0 for none.
  int OverlappingLanes() const {
    const int64_t width = type_.valid_cols.constant().value_or(0);
    if (reduce_ || width < 4) return 0;
    const int lanes = std::min<int64_t>(e_.isa().lanes, std::bit_floor<uint64_t>(width));
    return width % lanes > 1 ? lanes : 0;
  }

  void StoreAll(Value* row, Value* col, const LlvmValues& values) {
    const int lanes = LaneCount(values[0]);
    for (size_t i = 0; i < sinks_.size(); ++i) {
      if (!sinks_[i].reduce && !paired_.contains(i)) Store(sinks_[i], row, col, values[i]);
    }
    for (const auto& [even, odd] : pairs_) {
      const int bytes = 2 * ByteSize(frame_.type(sinks_[even].tile).dtype);
      e_.Store(e_.Shuffle(values[even], values[odd], 2 * lanes,
                          [&](int lane) { return lane % 2 * lanes + lane / 2; }),
               e_.At(sinks_[even].to.Row(e_, row), col, bytes));
    }
  }

  // A reduction waits on its own last step, so it takes more. The count decides the order of a sum,
  // so it must not depend on the other sinks, which vary with the batch. A loop with little to do
  // on narrow elements takes more too, or its own overhead would be most of it.
  int VectorsPerTrip() const {
    const auto is_light = [&](tile::Value tile) {
      return frame_.residency(tile).is_cheap && ByteSize(frame_.type(tile).dtype) < sizeof(float);
    };
    return reduce_ || std::ranges::all_of(tiles_, is_light) ? 4 : 2;
  }

  Value* Combine(Value* a, Value* b) {
    return EmitScalarOp(e_, *reduce_, {a, b}, type_.dtype, type_.dtype);
  }

  // The last few columns of a row go to the lanes that they would have in a longer one, so zeros at
  // its end do not change a sum.
  Value* InOwnLane(Value* values, Value* col, int lanes) {
    if (LaneCount(values) == lanes) return values;
    const int count = LaneCount(values);
    std::vector<uint32_t> firsts(lanes);
    for (int lane = 0; lane < lanes; ++lane) firsts[lane] = lane / count * count;
    Value* own = e_.CreateTrunc(e_.CreateURem(col, e_.Int(lanes)), e_.getInt32Ty());
    Value* is_own = e_.CreateICmpEQ(llvm::ConstantDataVector::get(e_.getContext(), firsts),
                                    e_.CreateVectorSplat(lanes, own));
    Value* repeated = e_.Shuffle(values, values, lanes, [count](int lane) { return lane % count; });
    return e_.CreateSelect(is_own, repeated, Identity(lanes));
  }

  Value* Identity(int lanes) {
    llvm::Type* vector = e_.VectorOf(type_.dtype, lanes);
    return IsFloat(type_.dtype)
               ? llvm::ConstantFP::get(vector, FloatIdentity(*reduce_))
               : llvm::ConstantInt::getSigned(vector, IntegerIdentity(*reduce_, type_.dtype));
  }

  void Store(const Sink& sink, Value* row, Value* col, Value* vector) {
    const Rows columns{sink.to.Row(e_, row),
                       frame_.Bytes(sink.col_stride, frame_.type(sink.tile).dtype)};
    if (sink.col_stride == 1) return e_.Store(vector, columns.Row(e_, col));
    for (int lane = 0; lane < LaneCount(vector); ++lane) {
      e_.Store(e_.Part(vector, lane, 1), columns.Row(e_, e_.Add(col, lane)));
    }
  }

  void Fetch(Value* row, Value* col, int lanes) {
    for (const Ahead& ahead : ahead_) {
      Value* start = e_.At(ahead.rows.Row(e_, row), col, ByteSize(ahead.dtype));
      for (int at = 0; at < lanes * ByteSize(ahead.dtype); at += kCacheLine) {
        e_.Prefetch(e_.At(start, at), /*level=*/2);
      }
    }
  }

  Frame& frame_;
  Emitter& e_;
  const std::vector<Sink>& sinks_;
  const std::vector<Ahead>& ahead_;
  const tile::TileType& type_;
  const std::optional<ir::ScalarOp> reduce_;
  std::vector<tile::Value> tiles_;
  std::vector<std::pair<size_t, size_t>> pairs_;  // Sinks that interleave, and are stored as one.
  std::set<size_t> paired_;
};

}  // namespace

bool HaveSameExtents(const tile::TileType& a, const tile::TileType& b) {
  return std::tie(a.rows, a.cols, a.valid_rows, a.valid_cols) ==
         std::tie(b.rows, b.cols, b.valid_rows, b.valid_cols);
}

void WriteLoopNest(Frame& frame, const std::vector<Sink>& sinks, const std::vector<Ahead>& ahead) {
  Emitter& e = frame.emitter();
  LoopNestWriter writer(frame, sinks, ahead);
  e.Loop(e.Int(0), frame.Index(frame.type(sinks[0].tile).valid_rows), 1,
         [&](Value* row) { writer.WriteRow(row); });
  for (const Sink& sink : sinks) {
    if (sink.defines) frame.SetStored(*sink.defines, sink.to);
  }
}

}  // namespace tilejit::cpu
