#pragma once

#include <map>

#include "backends/cpu/emit/frame.h"

namespace tilejit::cpu {

// Evaluates one row of some tiles, following recipes down to memory.
class RowReader {
 public:
  // Emits, at the current place, all that is the same for every column: the row's addresses and its
  // one-column values.
  RowReader(Frame& frame, std::vector<tile::Value> tiles, llvm::Value* row);
  RowReader(Frame& frame, tile::Value tile, llvm::Value* row)
      : RowReader(frame, std::vector{tile}, row) {}

  LlvmValues ReadAll(llvm::Value* col, int lanes);
  llvm::Value* Read(llvm::Value* col, int lanes) { return ReadAll(col, lanes)[0]; }

 private:
  struct Source {
    llvm::Value* start;
    llvm::Value* live = nullptr;  // For a gathered row: false if its id is negative.
  };
  struct Window {
    llvm::Value* col;
    int lanes;
    std::map<tile::Value, llvm::Value*> known;
  };

  void Prepare(tile::Value tile);
  llvm::Value* Get(tile::Value tile, Window& window);
  llvm::Value* Compute(tile::Value tile, Window& window);
  llvm::Value* Load(const tile::op::Load& load, Window& window);
  llvm::Value* LoadByIds(const tile::op::Load& load, const Rows& columns, Window& window);
  llvm::Value* ZeroPage();

  Frame& frame_;
  Emitter& e_;
  std::vector<tile::Value> roots_;
  llvm::Value* row_;
  std::map<tile::Value, Source> sources_;
  std::map<tile::Value, llvm::Value*> columns_;
  std::map<tile::Value, llvm::Value*> wide_truths_;  // Those of bool, as 0 or -1.
};

// Calls `body(col, lanes)` over [0, cols): on whole vectors, then on four lanes, then lane by lane.
// No access is masked, and none goes past the valid columns.
void ForEachVector(Frame& frame, tile::Index cols, absl::FunctionRef<void(llvm::Value*, int)> body);

// The same, carrying values from one call to the next. Returns the last call's.
struct VectorLoop {
  int most_vectors;  // In one call.
  absl::FunctionRef<LlvmValues(int lanes)> start;
  absl::FunctionRef<LlvmValues(llvm::Value* col, int lanes, LlvmValues carried)> body;
};
LlvmValues ForEachVector(Frame& frame, tile::Index cols, const VectorLoop& loop);

}  // namespace tilejit::cpu
