#pragma once

#include <array>
#include <optional>

#include "backends/cpu/emit/frame.h"
#include "backends/cpu/matmul/scheme.h"

// Reads weights where they lie, and decodes them in registers.
namespace tilejit::cpu {

// A tile of a [N, K] weight. A row here is one of N, and so a column of the matmul.
struct Weights {
  struct Scales {
    ir::DType dtype;  // u8 is e8m0.
    int64_t block_rows;
    int64_t block_groups;
    Rows rows;
    llvm::Value* step;       // Bytes from one block's scale to the next along K.
    llvm::Value* first_row;  // Where the tile starts in the whole weight.
    llvm::Value* first_group;
  };

  Rows rows;
  llvm::Value* count;
  llvm::Value* depth;
  std::optional<Scales> scales;

  Weights Part(Emitter& e, llvm::Value* first_row, llvm::Value* row_count) const;
  // For a microkernel that takes it: its run-time values, and the rest as part of a name.
  std::vector<llvm::Value**> Fields();
  std::string ScalesName() const;
};

// One row of Weights. Past the last, that one stands in.
class WeightRow {
 public:
  WeightRow(Emitter& e, const Scheme& scheme, const Weights& weights, llvm::Value* row);

  llvm::Value* start() const { return start_; }
  // Of a quantized type: the block that is `block` blocks of at least one group into the row.
  llvm::Value* Block(llvm::Value* block) const;
  LlvmValues Blocks(llvm::Value* first, int count) const;
  // Where the scales of that block, which lies at `start`, are. Null if it has none.
  llvm::Value* ScalesOf(llvm::Value* block, llvm::Value* start) const;

 private:
  Emitter& e_;
  const Scheme& scheme_;
  const Weights& weights_;
  llvm::Value* start_;
  llvm::Value* scales_ = nullptr;
};

// Converts stored elements of a plain type to the scheme's right type: as elements, or as words.
llvm::Value* ToElements(Emitter& e, const Scheme& scheme, llvm::Value* elements);
llvm::Value* ToWords(Emitter& e, const Scheme& scheme, llvm::Value* elements);

// Reads one group of codes from each of `blocks`, laid out by LoadTransposed, as words of a
// quantized scheme. `groups` says which group of each block. The vectors are numbered in the order
// of LeftLayout, and come in the order that needs the fewest registers.
void ReadCodes(Emitter& e, const Scheme& scheme, const LlvmValues& blocks,
               const std::vector<int>& groups, absl::FunctionRef<void(int, llvm::Value*)> use);
// The depth, within its group, of the code that ends up as element `position` of those words.
int DepthOfElement(const Scheme& scheme, int position);

// Reads the scales of some blocks side by side, one lane for each.
class ScaleReader {
 public:
  struct Factors {
    llvm::Value* scale;  // Scheme::unit included.
    llvm::Value* offset = nullptr;
  };

  // Each address is a WeightRow::ScalesOf.
  ScaleReader(Emitter& e, const Scheme& scheme, const Weights& weights, LlvmValues addresses);

  // For the given group of each block.
  Factors Read(const std::vector<int>& groups);

 private:
  llvm::Value* Gather(ir::DType dtype, int offset);
  llvm::Value* ReadSingle(ir::DType dtype);
  Factors Multipliers(int half);
  Factors ReadSixBit(const std::vector<int>& groups);

  Emitter& e_;
  const Scheme& scheme_;
  const Weights& weights_;
  const LlvmValues addresses_;
  // Of a block with 6-bit multipliers: its two f16, and the multipliers of each four groups.
  std::optional<Factors> units_;
  std::array<std::optional<Factors>, 2> multipliers_;
};

// Calls `use(group, values)` with the f32 values of each group of a block, in order.
void DecodeBlock(Emitter& e, const Scheme& scheme, const Weights& weights, const WeightRow& row,
                 llvm::Value* block, absl::FunctionRef<void(int, llvm::Value*)> use);

}  // namespace tilejit::cpu
