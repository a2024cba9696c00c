#include "backends/cpu/weights/staged_factors.h"

#include "backends/cpu/emit/transpose.h"
#include "backends/cpu/matmul/microkernel.h"
#include "backends/cpu/weights/pair_decoder.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using llvm::Value;

// So many bytes of each row's factors are transposed at a time.
constexpr int kChunkBytes = 4 * kWordBytes;

// A vector of scales, and then one of zero points if there are any.
int64_t StagedBlockBytes(const Isa& isa, const Weights::Blocks& blocks) {
  return int64_t{isa.lanes} * kWordBytes * (blocks.zeros ? 2 : 1);
}

Value* BlockAt(Emitter& e, const Weights::Blocks& blocks, Value* depth) {
  return e.Div(e.CreateAdd(blocks.first_depth, depth), blocks.depth);
}

// Factor number `index` of each lane's word.
Value* FactorOfWord(Emitter& e, DType dtype, Value* words, int index) {
  if (dtype == DType::kE4M3 && e.isa().Has("+avx512bw")) {
    const Lanes pair(e, DecodePair(e, FormatOf(dtype), words, index % 2));
    return (index < 2 ? pair.ShiftLeft(16) : pair.Masked(~0xFFFF)).FromBits();
  }
  const int bits = 8 * ByteSize(dtype);
  Value* own =
      e.CreateTrunc(e.CreateLShr(words, index * bits), words->getType()->getWithNewBitWidth(bits));
  return FactorsToFloats(e, dtype, e.As(FactorBits(dtype), own));
}

// `rows` has the start of each lane's factors.
void StageRows(Emitter& e, const Weights& weights, const Weights::Factors& factors, LlvmValues rows,
               Value* to) {
  const Weights::Blocks& blocks = *weights.blocks;
  const int64_t block_bytes = StagedBlockBytes(e.isa(), blocks);
  const int bytes = ByteSize(factors.dtype), in_chunk = kChunkBytes / bytes;
  Value* first = BlockAt(e, blocks, e.Int(0));
  Value* count = e.CreateSub(e.Add(BlockAt(e, blocks, e.Add(weights.depth, -1)), 1), first);
  const auto addresses = [&](Value* block) {
    LlvmValues moved = rows;
    Value* offset = e.CreateMul(e.CreateAdd(first, block), factors.step);
    for (Value*& address : moved) address = e.At(address, offset);
    return moved;
  };
  // The next vector's factors are fetched meanwhile, front to back.
  const int lanes = e.isa().lanes;
  Value* next = e.At(rows.back(), factors.rows.pitch);
  Value* has_chunks = e.CreateICmpEQ(factors.step, e.Int(bytes));
  // A row that is shorter than a chunk needs a mask, since nothing may follow it.
  Value* mask = nullptr;
  if (e.isa().Has("+avx512bw") && !e.isa().emulated) {
    Value* bits = e.Add(e.CreateShl(e.Int(1), e.Min(e.Mul(count, bytes), e.Int(kChunkBytes))), -1);
    mask = e.CreateBitCast(e.CreateTrunc(bits, e.getInt16Ty()),
                           llvm::FixedVectorType::get(e.getInt1Ty(), kChunkBytes));
  } else {
    has_chunks = e.CreateAnd(has_chunks, e.CreateICmpSGE(count, e.Int(in_chunk)));
  }
  e.If(has_chunks, [&] {
    e.Loop(e.Int(0), count, in_chunk, [&](Value* block) {
      for (int at = 0; at < lanes * kChunkBytes; at += kCacheLine) {
        e.Prefetch(e.At(e.At(next, block, lanes * bytes), at), /*level=*/1);
      }
      // The last chunk reaches back, to end where the rows do.
      block = e.Min(block, e.CreateSub(count, e.Min(count, e.Int(in_chunk))));
      const LlvmValues words = LoadTransposed(e, addresses(block), mask);
      for (int i = 0; i < in_chunk; ++i) {
        const int in_word = in_chunk / 4;
        e.Store(FactorOfWord(e, factors.dtype, words[i / in_word], i % in_word),
                e.At(e.At(to, block, block_bytes), i * block_bytes));
      }
    });
  });
  e.If(e.CreateNot(has_chunks), [&] {
    e.Loop(e.Int(0), count, 1, [&](Value* block) {
      e.Prefetch(e.At(next, block, lanes * bytes), /*level=*/1);
      e.Store(
          FactorsToFloats(e, factors.dtype, e.Gather(FactorBits(factors.dtype), addresses(block))),
          e.At(to, block, block_bytes));
    });
  });
}

}  // namespace

int64_t StagedBytes(const Isa& isa, const Weights::Blocks& blocks, int64_t depth) {
  // A tile may start inside a block, and a whole chunk is always written.
  return std::max<int64_t>(ir::CeilDiv(depth, blocks.depth) + 1, kChunkBytes) *
         StagedBlockBytes(isa, blocks);
}

void StageFactors(Emitter& e, Weights weights, Value* first, Value* to) {
  weights.staged.reset();
  std::vector<Value**> arguments = weights.Fields();
  arguments.insert(arguments.end(), {&first, &to});
  CallOutlined(e, "stage" + weights.Name(), arguments, [&](Emitter& inside) {
    const WeightRows rows(inside, weights, first, inside.isa().lanes);
    StageRows(inside, weights, weights.blocks->scales, rows.scales(), to);
    if (!weights.blocks->zeros) return;
    StageRows(inside, weights, *weights.blocks->zeros, rows.zeros(),
              inside.At(to, inside.isa().lanes * kWordBytes));
  });
}

ScaleFactors LoadStagedFactors(Emitter& e, const Weights::Blocks& blocks, Value* staged,
                               Value* depth) {
  const int lanes = e.isa().lanes;
  Value* block = e.CreateSub(BlockAt(e, blocks, depth), BlockAt(e, blocks, e.Int(0)));
  Value* start = e.At(staged, block, StagedBlockBytes(e.isa(), blocks));
  return {.scale = e.LoadAgain(DType::kF32, lanes, start),
          .zero = blocks.zeros ? e.LoadAgain(DType::kF32, lanes, e.At(start, lanes * kWordBytes))
                               : nullptr};
}

}  // namespace tilejit::cpu
