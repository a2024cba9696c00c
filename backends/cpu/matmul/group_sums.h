#pragma once

#include "backends/cpu/matmul/left_rows.h"
#include "backends/cpu/matmul/scheme.h"
#include "backends/cpu/weights/column_decoder.h"

namespace tilejit::cpu {

// Calls `use(word, vectors)` for each word that the scheme multiplies in the group that starts at
// value `first` of a unit, with a vector from each decoder.
void ForEachWordOfGroup(Emitter& e, const Scheme& scheme, llvm::ArrayRef<ColumnDecoder*> decoders,
                        int first, absl::FunctionRef<void(int, const LlvmValues&)> use);

// The integer sums of a quantized left operand, for some rows by some vectors of columns. They run
// over one group, or over several that share all their factors.
class GroupSums {
 public:
  using Factor = absl::FunctionRef<llvm::Value*()>;

  // `left` points at the first group in each row, which is in LeftLayout::ForWords.
  GroupSums(Emitter& e, const Scheme& scheme, LlvmValues left, int vectors, int parts = 1,
            int groups = 1);

  // Multiplies each row's word number `word` of the group by each vector.
  void Add(int word, const LlvmValues& right);
  // Moves on to the next group, unless this was the last.
  bool NextGroup() { return ++group_ < groups_; }
  // `total` plus the finished sums times their scales. The weights' factors are asked for only when
  // they are needed, which saves registers.
  llvm::Value* AddScaled(int row, int vector, Factor scale, Factor offset, llvm::Value* total);

  // Words take turns at two sums, for a kernel that has too few to hide a multiply's latency.
  void UseTwoChains();

 private:
  llvm::Value* Left(int row, ir::DType dtype, int at);
  llvm::Value* SumOverGroups(int row, ir::DType dtype, int at);

  Emitter& e_;
  const Scheme& scheme_;
  const LeftLayout layout_;
  const LlvmValues left_;
  const int vectors_;
  const int groups_;
  int group_ = 0;
  LlvmValues sums_;
  LlvmValues others_;  // The second chains, if there are any.
  // Of the row that is being finished.
  llvm::Value* left_scale_ = nullptr;
  llvm::Value* negated_sum_ = nullptr;
};

}  // namespace tilejit::cpu
