#include "backends/cpu/matmul/bias.h"

#include "backends/cpu/emit/scalar_ops.h"
#include "backends/cpu/matmul/instructions.h"
#include "backends/cpu/matmul/microkernel.h"
#include "backends/cpu/rows/row_reader.h"

namespace tilejit::cpu {

using llvm::Value;

void RemoveBias(Frame& frame, const tile::op::Mma& mma, const Scheme& scheme) {
  Emitter& e = frame.emitter();
  const tile::TileType& type = frame.type(mma.left);
  const int lanes = e.isa().lanes;
  const int step = lanes * scheme.depth_per_word();
  Value* depth = frame.Index(type.valid_cols);
  constexpr int kChains = 4;
  Value* ones = e.As(ir::DType::kI32, llvm::ConstantInt::get(e.VectorOf(scheme.right, step), 1));
  e.Loop(e.Int(0), frame.Index(type.valid_rows), 1, [&](Value* row) {
    RowReader reader(frame, mma.left, row);
    const auto read = [&](Value* col, int count, ir::DType dtype) {
      return EmitCast(e, reader.Read(col, count), type.dtype, dtype);
    };
    Value* whole = e.Int(0);
    LlvmValues sum = {EmptySum(e, scheme)};
    for (const int chains : {kChains, 1}) {
      Value* begin = std::exchange(whole, e.RoundDown(depth, chains * step));
      sum.resize(chains, EmptySum(e, scheme));
      sum = e.Loop(begin, whole, chains * step, sum, [&](Value* col, LlvmValues so_far) {
        for (int i = 0; i < chains; ++i) {
          Value* words = e.As(ir::DType::kI32, read(e.Add(col, i * step), step, scheme.left));
          so_far[i] = MultiplyAdd(e, scheme, words, ones, so_far[i]);
        }
        return so_far;
      });
      for (int i = 1; i < chains; ++i) sum[0] = e.CreateAdd(sum[0], sum[i]);
    }
    sum = {e.CreateVectorSplat(1, e.CreateAddReduce(sum[0]))};
    sum = e.Loop(whole, depth, 1, sum, [&](Value* col, const LlvmValues& so_far) {
      return LlvmValues{e.CreateAdd(so_far[0], read(col, 1, scheme.sum))};
    });
    Value* excess = e.Repeat(Lanes(e, sum[0]).Times(-scheme.bias), lanes);
    Value* results = frame.stored(mma.acc)->Row(e, row);
    e.Loop(e.Int(0), frame.Index(frame.type(mma.acc).valid_cols), lanes,
           [&](Value* col) { AddTo(e, scheme.sum, e.At(results, col, kWordBytes), excess); });
  });
}

}  // namespace tilejit::cpu
