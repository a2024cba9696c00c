#include "backends/cpu/rows/transposed_tiles.h"

#include <algorithm>

#include "backends/cpu/emit/transpose.h"
#include "backends/cpu/rows/loop_nest.h"
#include "backends/cpu/rows/strided_load.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using llvm::Value;

constexpr int kLeastBlockSide = 4;

class TileTransposer {
 public:
  TileTransposer(Frame& frame, tile::Value tile, const tile::Address& address, Rows scratch)
      : frame_(frame),
        e_(frame.emitter()),
        type_(frame.type(tile)),
        bytes_(ByteSize(type_.dtype)),
        memory_(frame.ColumnsAt(address)),
        stride_(frame.Index(address.row_stride)),
        scratch_(scratch) {}

  // Takes the largest blocks that fit in the tile.
  void Copy(bool stores) {
    const tile::Range rows = frame_.RangeOf(type_.valid_rows);
    const tile::Range cols = frame_.RangeOf(type_.valid_cols);
    const int widest = std::max(e_.isa().lanes * kWordBytes / std::max(bytes_, kWordBytes), 4);
    Value* shorter = e_.Min(frame_.Index(type_.valid_rows), frame_.Index(type_.valid_cols));
    std::vector<int> sides;
    Value* chosen = nullptr;
    for (const int side : {1, kLeastBlockSide, widest}) {
      if (side > std::min(rows.highest, cols.highest)) break;
      if (side <= std::min(rows.lowest, cols.lowest) || !chosen) {
        sides = {side};
        chosen = e_.Int(side);
      } else if (side > sides.back()) {
        sides.push_back(side);
        chosen = e_.CreateSelect(e_.CreateICmpSLT(shorter, e_.Int(side)), chosen, e_.Int(side));
      }
    }
    e_.Switch(chosen, sides, [&](int side) { CopyBlocks(side, stores); });
  }

 private:
  // The last block overlaps the one before it.
  void ForEachBlock(tile::Index extent, int side, absl::FunctionRef<void(Value*)> body) {
    Value* end = frame_.Index(extent);
    const bool divides = frame_.RangeOf(extent).multiple % side == 0;
    e_.Loop(e_.Int(0), end, side,
            [&](Value* start) { body(divides ? start : e_.Min(start, e_.Add(end, -side))); });
  }

  // The inner loop runs along the lines in memory, and fetches the next few.
  void CopyBlocks(int side, bool stores) {
    const DType raw = bytes_ == 1 ? DType::kU8 : type_.dtype;
    ForEachBlock(type_.valid_cols, side, [&](Value* col) {
      ForEachBlock(type_.valid_rows, side, [&](Value* row) {
        const Rows in_memory{e_.At(memory_.Row(e_, col), e_.CreateMul(row, stride_), bytes_),
                             memory_.pitch};
        const Rows in_scratch{e_.At(scratch_.Row(e_, row), col, bytes_), scratch_.pitch};
        const Rows &from = stores ? in_scratch : in_memory, &to = stores ? in_memory : in_scratch;
        // Machines shuffle words better than narrower elements.
        const auto load = [&](int line) {
          if (side > kLeastBlockSide) e_.Prefetch(in_memory.Row(e_, e_.Int(side + line)), 2);
          Value* vector = LoadStrided(e_, raw, side, from.Row(e_, e_.Int(line)), stride_);
          return bytes_ < kWordBytes ? e_.CreateZExt(vector, e_.VectorOf(DType::kI32, side))
                                     : vector;
        };
        const auto store = [&](int line, Value* vector) {
          e_.Store(e_.CreateTrunc(vector, e_.VectorOf(raw, side)), to.Row(e_, e_.Int(line)));
        };
        side == 1 ? store(0, load(0)) : Transpose(e_, load, side, store);
      });
    });
  }

  Frame& frame_;
  Emitter& e_;
  const tile::TileType& type_;
  const int bytes_;
  const Rows memory_;
  Value* stride_;  // Along a line in memory. It is 1 for a store.
  const Rows scratch_;
};

}  // namespace

// Memory is slow to deliver short pieces of lines that lie far apart, so a tile is long both ways.
ir::RowSchedule ForForm(const ir::RowProblem& problem, ir::RowSchedule plain) {
  using Form = ir::RowProblem::Form;
  const auto cols = [&](int64_t most) {
    const int64_t width = std::max<int64_t>(problem.cols, 1);
    return ir::RoundUp(ir::CeilDiv(width, ir::CeilDiv(width, most)), 64);
  };
  if (problem.form == Form::kColumns) return {1, cols(1024)};
  if (problem.form == Form::kTransposes) return {128, cols(128)};
  // Rows are cut as plain ones are, and so are summed in the same order.
  if (problem.form == Form::kTransposesRows) plain.rows = plain.cols > 2048 ? 16 : 64;
  return plain;
}

bool IsTransposed(const tile::TileType& type, const tile::Address& address) {
  return address.row_stride == 1 && address.col_stride != 1 && !address.runs &&
         std::min(type.rows, type.cols) >= kLeastBlockSide;
}

std::optional<Rows> StageLoad(Frame& frame, const tile::op::Load& load) {
  const tile::TileType& type = frame.type(load.result);
  const tile::Address& from = load.from;
  // A matmul reads a weight in either order, if its elements are adjacent in that.
  const bool is_weight = type.space == tile::Space::kRight;
  const bool is_staged =
      is_weight ? from.row_stride != 1 && from.col_stride != 1 : IsTransposed(type, from);
  if (!is_staged || load.ids || load.format || load.packed) return std::nullopt;

  Emitter& e = frame.emitter();
  const Rows scratch = frame.AllocateLike(load.result);
  Value* by_columns =
      is_weight ? e.CreateICmpSLT(frame.Index(from.row_stride), frame.Index(from.col_stride))
                : e.getTrue();
  e.If(by_columns,
       [&] { TileTransposer(frame, load.result, from, scratch).Copy(/*stores=*/false); });
  e.If(e.CreateNot(by_columns), [&] { WriteLoopNest(frame, {{load.result, scratch}}); });
  return scratch;
}

void StoreTransposedTile(Frame& frame, tile::Value tile, Rows scratch, const tile::Address& to) {
  TileTransposer(frame, tile, to, scratch).Copy(/*stores=*/true);
}

}  // namespace tilejit::cpu
