#include "backends/cpu/matmul/axpy.h"

#include <bit>
#include <numeric>

#include "absl/strings/str_cat.h"

#include "backends/cpu/emit/scalar_ops.h"
#include "backends/cpu/matmul/microkernel.h"

namespace tilejit::cpu {
namespace {

using llvm::Value;

// One sweep down the weight's rows, for `vectors` of the columns from `col` on.
void WriteAxpyBlock(Emitter& e, int rows, int vectors, const AxpyCall& call, Value* col) {
  const int lanes = e.isa().lanes, vector_bytes = lanes * ByteSize(call.dtype);
  // A sweep over a part of each row passes the rows faster, so it fetches further ahead.
  const bool whole_rows = vectors * lanes == call.width_multiple;
  const int ahead = whole_rows ? ir::CeilDiv(kBytesAhead, vectors * vector_bytes) : 128;
  const LlvmValues left = RowPointers(e, call.left, rows);
  const Rows weights{e.At(call.weights.base, col, ByteSize(call.dtype)), call.weights.pitch};
  const auto step = [&](Value* depth, LlvmValues sums) {
    Value* line = weights.Row(e, depth);
    for (int at = 0; at < vectors * vector_bytes; at += kCacheLine) {
      e.Prefetch(e.At(e.At(line, weights.pitch, ahead), at), /*level=*/whole_rows ? 1 : 2);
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
  const LlvmValues sums = e.Loop(e.Int(0), call.depth, 1, zeros, step);
  const LlvmValues acc = RowPointers(e, call.acc, rows);
  for (int i = 0; i < rows * vectors; ++i) {
    AddTo(e, ir::DType::kF32, e.At(acc[i / vectors], e.Add(col, i % vectors * lanes), kWordBytes),
          sums[i]);
  }
}

}  // namespace

void CallAxpy(Emitter& e, int rows, AxpyCall call) {
  // The sums take up to half of the registers.
  const int most = std::bit_floor<unsigned>(e.isa().registers / 2 / std::max(rows, 2));
  const int vectors = std::gcd<int64_t>(most, call.width_multiple / e.isa().lanes);
  CallOutlined(e, absl::StrCat("axpy.", ir::Name(call.dtype), ".", rows, "x", vectors),
               {&call.acc.base, &call.acc.pitch, &call.left.base, &call.left.pitch,
                &call.weights.base, &call.weights.pitch, &call.depth, &call.width},
               [&](Emitter& inside) {
                 inside.Loop(inside.Int(0), call.width, vectors * e.isa().lanes,
                             [&](Value* col) { WriteAxpyBlock(inside, rows, vectors, call, col); });
               });
}

}  // namespace tilejit::cpu
