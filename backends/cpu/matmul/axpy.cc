#include "backends/cpu/matmul/axpy.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/strings/str_cat.h"

#include "backends/cpu/emit/scalar_ops.h"
#include "backends/cpu/matmul/microkernel.h"

namespace tilejit::cpu {
namespace {

using llvm::Value;

// Rows of the weight that are longer are read this many at a time, from end to end.
constexpr int64_t kShortRowValues = 256;
constexpr int kAxpyStreams = 8;

// One sweep down the weight's rows from `begin` to `end`, for `count` columns from `col` on.
void WriteAxpyBlock(Emitter& e, int rows, int count, const AxpyCall& call, Value* col, Value* begin,
                    Value* end) {
  const int lanes = std::min(count, e.isa().lanes), vectors = count / lanes;
  const int vector_bytes = lanes * ByteSize(call.dtype);
  // A sweep over a part of each row passes the rows faster, so it fetches further ahead.
  const bool whole_rows = count == call.most_width;
  const bool streams = call.most_width > kShortRowValues;
  const int ahead = streams      ? kAxpyStreams
                    : whole_rows ? ir::CeilDiv(kBytesAhead, vectors * vector_bytes)
                                 : 128;
  const LlvmValues left = RowPointers(e, call.left, rows);
  const Rows weights{e.At(call.weights.base, col, ByteSize(call.dtype)), call.weights.pitch};
  const auto step = [&](Value* depth, LlvmValues sums) {
    Value* line = weights.Row(e, depth);
    for (int at = 0; at < vectors * vector_bytes; at += kCacheLine) {
      e.Prefetch(e.At(e.At(line, weights.pitch, ahead), at),
                 /*level=*/whole_rows || streams ? 1 : 2);
    }
    LlvmValues right;
    for (int v = 0; v < vectors; ++v) {
      Value* stored = e.LoadAgain(call.dtype, lanes, e.At(line, v * vector_bytes));
      right.push_back(EmitCast(e, stored, call.dtype, ir::DType::kF32));
    }
    for (int row = 0; row < rows; ++row) {
      Value* single = e.LoadAgain(ir::DType::kF32, 1, e.At(left[row], depth, kWordBytes));
      const Lanes factor(e, e.Repeat(single, lanes));
      for (int v = 0; v < vectors; ++v) {
        Value*& sum = sums[row * vectors + v];
        sum = factor.MulAdd({e, right[v]}, {e, sum});
      }
    }
    return sums;
  };
  const LlvmValues zeros(rows * vectors, e.Zeros(ir::DType::kF32, lanes));
  const LlvmValues sums = e.Loop(begin, end, 1, zeros, step);
  const LlvmValues acc = RowPointers(e, call.acc, rows);
  for (int i = 0; i < rows * vectors; ++i) {
    AddTo(e, ir::DType::kF32, e.At(acc[i / vectors], e.Add(col, i % vectors * lanes), kWordBytes),
          sums[i]);
  }
}

// Blocks of columns get narrower towards the end of the rows.
void WriteAxpyRows(Emitter& e, int rows, const AxpyCall& call, Value* begin, Value* end) {
  // The sums take up to half of the registers.
  const int most = std::bit_floor<unsigned>(e.isa().registers / 2 / std::max(rows, 2));
  Value* done = e.Int(0);
  for (int count = most * e.isa().lanes;; count = count > 4 ? count / 2 : 1) {
    if (count > call.most_width) continue;
    Value* stop = e.RoundDown(call.width, count);
    e.Loop(std::exchange(done, stop), stop, count,
           [&](Value* col) { WriteAxpyBlock(e, rows, count, call, col, begin, end); });
    if (call.width_multiple % count == 0) return;
  }
}

}  // namespace

MatmulSchedule WithAxpy(const Isa& isa, const ir::MatmulProblem& problem, MatmulSchedule panels) {
  constexpr int64_t kMostCols = 1024, kDepth = 4096;
  if (!problem.cols_contiguous || problem.packing || !IsFloat(problem.left)) return panels;
  const int64_t few = AxpyRows(isa), rows = ir::CeilDiv(problem.rows, problem.groups);
  if (rows > 4 * few) return panels;
  if (rows <= few) {
    const int64_t tasks = ir::CeilDiv(std::max<int64_t>(problem.cols, 1), kMostCols);
    panels.cols = ir::RoundUp(ir::CeilDiv(std::max<int64_t>(problem.cols, 1), tasks), 128);
    if (problem.groups == 1 || 2 * rows <= few)
      return {2 * few, panels.cols, kDepth, tile::Layout::kRowMajor};
    panels.depth = 256;
  }
  panels.few_rows = {few, kDepth, tile::Layout::kRowMajor};
  return panels;
}

void CallAxpy(Emitter& e, int rows, AxpyCall call) {
  const auto write = [&](Emitter& inside) {
    if (call.most_width <= kShortRowValues)
      return WriteAxpyRows(inside, rows, call, inside.Int(0), call.depth);
    inside.Loop(inside.Int(0), call.depth, kAxpyStreams, [&](Value* first) {
      WriteAxpyRows(inside, rows, call, first,
                    inside.Min(inside.Add(first, kAxpyStreams), call.depth));
    });
  };
  CallOutlined(e,
               absl::StrCat("axpy.", ir::Name(call.dtype), ".", rows, "x", call.most_width, ".by",
                            call.width_multiple),
               {&call.acc.base, &call.acc.pitch, &call.left.base, &call.left.pitch,
                &call.weights.base, &call.weights.pitch, &call.depth, &call.width},
               write);
}

}  // namespace tilejit::cpu
