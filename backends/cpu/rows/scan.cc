#include "backends/cpu/rows/scan.h"

#include "backends/cpu/emit/lanes.h"
#include "backends/cpu/rows/row_reader.h"

namespace tilejit::cpu {

void WriteScan(Frame& frame, const tile::op::Scan& scan) {
  Emitter& e = frame.emitter();
  const tile::TileType& type = frame.type(scan.result);
  const Rows sums = frame.AllocateLike(scan.result);
  e.Loop(e.Int(0), frame.Index(type.valid_rows), 1, [&](llvm::Value* row) {
    RowReader reader(frame, scan.tile, row);
    const auto start = [&](int lanes) { return LlvmValues{e.Zeros(type.dtype, lanes)}; };
    // A vector is summed by itself, so that only one addition waits for the vector before it.
    const auto body = [&](llvm::Value* col, int lanes, LlvmValues carried) {
      const Lanes before(e, carried[0]);
      Lanes own(e, reader.Read(col, lanes));
      for (int shift = 1; shift < lanes; shift *= 2) {
        own = own + Lanes(e, e.Shuffle(e.Zeros(type.dtype, lanes), own, lanes,
                                       [&](int lane) { return lanes + lane - shift; }));
      }
      e.Store(own + Lanes(e, e.Part(before, 0, lanes)),
              e.At(sums.Row(e, row), col, ByteSize(type.dtype)));
      return LlvmValues{Lanes(e, e.Repeat(e.Part(own, lanes - 1, 1), LaneCount(before))) + before};
    };
    ForEachVector(frame, type.valid_cols, {1, start, body});
  });
  frame.SetStored(scan.result, sums);
}

}  // namespace tilejit::cpu
