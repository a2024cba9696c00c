#include "backends/cpu/rows/strided_load.h"

#include <algorithm>
#include <bit>

namespace tilejit::cpu {
namespace {

using ir::DType;
using llvm::Value;

// Up to this stride, loading the gaps too and shuffling beats loading each element.
constexpr int kWidestShuffledStride = 4;

Value* LoadAndShuffle(Emitter& e, DType dtype, int lanes, Value* first, int stride) {
  if (lanes > e.isa().lanes) {
    Value* middle = e.At(first, lanes / 2 * stride * ByteSize(dtype));
    Value* low = LoadAndShuffle(e, dtype, lanes / 2, first, stride);
    return e.Join({low, LoadAndShuffle(e, dtype, lanes / 2, middle, stride)});
  }
  // The last load overlaps the one before it, so that it ends at the last element.
  const int last = (stride - 1) * lanes, overlap = stride - 1;
  LlvmValues parts;
  for (int start = 0; start <= last; start += lanes) {
    const int element = start == last ? start - overlap : start;
    parts.push_back(e.Load(dtype, lanes, e.At(first, element * ByteSize(dtype))));
  }
  parts.resize(std::bit_ceil(parts.size()), parts.back());
  Value* all = e.Join(parts);
  return e.Shuffle(all, all, lanes,
                   [&](int lane) { return lane * stride + (lane * stride >= last ? overlap : 0); });
}

// Four elements share a pointer, so that their offsets need few registers.
Value* LoadEachElement(Emitter& e, DType dtype, int lanes, Value* first, Value* stride) {
  Value* step = e.Mul(stride, ByteSize(dtype));
  LlvmValues addresses;
  for (int lane = 0; lane < lanes; ++lane) {
    if (lane > 0 && lane % 4 == 0) first = e.At(first, step, 4);
    addresses.push_back(e.At(first, step, lane % 4));
  }
  return e.Gather(dtype, addresses);
}

}  // namespace

Value* LoadStrided(Emitter& e, DType dtype, int lanes, Value* first, Value* stride) {
  if (dtype == DType::kBool)
    return e.CreateIsNotNull(LoadStrided(e, DType::kU8, lanes, first, stride));
  const auto* known = llvm::dyn_cast<llvm::ConstantInt>(stride);
  const int64_t step = known ? known->getSExtValue() : 0;
  if (lanes == 1 || step == 1) return e.Load(dtype, lanes, first);
  if (step > 1 && step <= std::min(kWidestShuffledStride, lanes))
    return LoadAndShuffle(e, dtype, lanes, first, step);
  if (known || lanes < 8) return LoadEachElement(e, dtype, lanes, first, stride);

  // The branch goes the same way for a whole call. No value takes the switch's default.
  llvm::Type* type = e.VectorOf(dtype, lanes);
  llvm::PHINode* result = llvm::PHINode::Create(type, kWidestShuffledStride + 1);
  result->addIncoming(llvm::PoisonValue::get(type), e.GetInsertBlock());
  Value* is_short = e.CreateICmpULE(e.Add(stride, -2), e.Int(kWidestShuffledStride - 2));
  e.Switch(e.CreateSelect(is_short, stride, e.Int(0)), {0, 2, 3, 4}, [&](int chosen) {
    result->addIncoming(chosen == 0 ? LoadEachElement(e, dtype, lanes, first, stride)
                                    : LoadAndShuffle(e, dtype, lanes, first, chosen),
                        e.GetInsertBlock());
  });
  return e.Insert(result);
}

}  // namespace tilejit::cpu
