// A bitonic sorting network. An item is a key above its position, in the mantissa of an f64: every
// level has a minimum and a maximum of those, and few have them for i64.

#include "backends/cpu/rows/argsort.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cpu/rows/row_reader.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using llvm::Value;

class SortingNetwork {
 public:
  // The padding is infinite. No step moves it, so it serves every row.
  SortingNetwork(Frame& frame, int64_t width)
      : e_(frame.emitter()),
        lanes_(e_.isa().lanes / 2),
        used_(ir::CeilDiv(width, lanes_)),
        vectors_(std::bit_ceil<uint64_t>(used_)),
        items_(frame.Allocate(vectors_ * lanes_ * kItemBytes)),
        type_(llvm::FixedVectorType::get(e_.getDoubleTy(), lanes_)) {
    e_.Loop(e_.Int(used_ - 1), e_.Int(vectors_), 1,
            [&](Value* vector) { Set(vector, llvm::ConstantFP::getInfinity(type_)); });
  }

  void SetKeys(Value* col, Value* keys) {
    // 2^52, and the offset that makes a key positive.
    constexpr int64_t kBase = 0x4330000000000000 + (int64_t{1} << (31 + kPositionBits));
    const int lanes = LaneCount(keys);
    std::vector<uint64_t> steps(lanes);
    std::iota(steps.begin(), steps.end(), kBase);
    Value* positions = e_.CreateAdd(e_.CreateVectorSplat(lanes, col),
                                    llvm::ConstantDataVector::get(e_.getContext(), steps));
    Value* high = e_.CreateShl(e_.CreateSExt(keys, positions->getType()), kPositionBits);
    e_.Store(e_.CreateAdd(high, positions), e_.At(items_, col, kItemBytes));
  }

  Value* Positions(Value* col, int lanes) {
    Value* items = e_.Load(DType::kI64, lanes, e_.At(items_, col, kItemBytes));
    return e_.CreateAnd(e_.CreateTrunc(items, e_.VectorOf(DType::kI32, lanes)),
                        (1 << kPositionBits) - 1);
  }

  // Two sorted runs are merged by comparing one with the other reversed, and then ever closer
  // pairs.
  void Sort() {
    ForEachUsedVector([&](Value* items) {
      for (int run = 1; run < lanes_; run *= 2)
        items = FinishMerge(CompareLanes(items, 2 * run - 1), run / 2);
      return items;
    });
    for (int64_t run = 1; run < vectors_; run *= 2) {
      for (int64_t distance = run; distance > 0; distance /= 2)
        CompareVectors(distance, /*reversed=*/distance == run);
      ForEachUsedVector([&](Value* items) { return FinishMerge(items, lanes_ / 2); });
    }
  }

 private:
  static constexpr int kItemBytes = 8;
  static constexpr int kPositionBits = 20;  // No box is wider.

  Value* Get(Value* vector) {
    return e_.CreateAlignedLoad(type_, e_.At(items_, vector, lanes_ * kItemBytes), llvm::Align(1));
  }
  void Set(Value* vector, Value* items) {
    e_.Store(items, e_.At(items_, vector, lanes_ * kItemBytes));
  }
  void ForEachUsedVector(absl::FunctionRef<Value*(Value*)> change) {
    e_.Loop(e_.Int(0), e_.Int(used_), 1, [&](Value* vector) { Set(vector, change(Get(vector))); });
  }

  Value* Lesser(Value* a, Value* b) { return e_.CreateSelect(e_.CreateFCmpOLT(a, b), a, b); }
  Value* Greater(Value* a, Value* b) { return e_.CreateSelect(e_.CreateFCmpOGT(a, b), a, b); }
  Value* Partners(Value* items, int mask) {
    return e_.Shuffle(items, items, lanes_, [mask](int lane) { return lane ^ mask; });
  }

  // Orders each pair of lanes whose numbers differ by `mask`.
  Value* CompareLanes(Value* items, int mask) {
    Value* partners = Partners(items, mask);
    Value* lesser = Lesser(items, partners);
    return e_.Shuffle(lesser, Greater(items, partners), lanes_,
                      [&](int lane) { return lane < (lane ^ mask) ? lane : lanes_ + lane; });
  }

  Value* FinishMerge(Value* items, int distance) {
    for (; distance > 0; distance /= 2) items = CompareLanes(items, distance);
    return items;
  }

  void CompareVectors(int64_t distance, bool reversed) {
    const int mask = reversed ? lanes_ - 1 : 0;
    // A block whose second half is padding is in order.
    const int64_t pairs = ir::CeilDiv(used_ - distance, 2 * distance) * distance;
    e_.Loop(e_.Int(0), e_.Int(pairs), 1, [&](Value* pair) {
      Value* low = e_.CreateAdd(pair, e_.CreateAnd(pair, e_.Int(-distance)));
      Value* high = e_.CreateXor(low, e_.Int(reversed ? 2 * distance - 1 : distance));
      Value* a = Get(low);
      Value* b = Partners(Get(high), mask);
      Set(low, Lesser(a, b));
      Set(high, Partners(Greater(a, b), mask));
    });
  }

  Emitter& e_;
  const int lanes_;
  const int64_t used_;  // The vectors that hold any item.
  const int64_t vectors_;
  Value* items_;
  llvm::Type* type_;
};

}  // namespace

void WriteArgsort(Frame& frame, const tile::op::Argsort& sort) {
  Emitter& e = frame.emitter();
  const tile::TileType& type = frame.type(sort.result);
  const Rows positions = frame.AllocateLike(sort.result);
  SortingNetwork network(frame, type.cols);
  e.Loop(e.Int(0), frame.Index(type.valid_rows), 1, [&](Value* row) {
    RowReader keys(frame, sort.tile, row);
    ForEachVector(frame, type.cols,
                  [&](Value* col, int lanes) { network.SetKeys(col, keys.Read(col, lanes)); });
    network.Sort();
    ForEachVector(frame, type.cols, [&](Value* col, int lanes) {
      e.Store(network.Positions(col, lanes), e.At(positions.Row(e, row), col, kWordBytes));
    });
  });
  frame.SetStored(sort.result, positions);
}

}  // namespace tilejit::cpu
