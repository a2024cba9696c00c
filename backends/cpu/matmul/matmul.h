#pragma once

#include <map>
#include <tuple>

#include "backends/cpu/emit/frame.h"
#include "backends/cpu/matmul/left_rows.h"
#include "backends/cpu/weights/weights.h"

namespace tilejit::cpu {

// Writes `mma` as loops over microkernel calls. The right operand's layout chooses the form: one
// that reads the weights where they lie, or outer products with panels.
class MatmulWriter {
 public:
  explicit MatmulWriter(Frame& frame) : frame_(frame), e_(frame.emitter()) {}

  // The result may be left in `destination`, if there is one, and not in scratch.
  void Write(const tile::op::Mma& mma, std::optional<Rows> destination);
  void WriteQuantizedRows(const tile::op::Store& store);

 private:
  // docs/cpu.md describes these.
  enum class Form : uint8_t { kDots, kColumns, kWideColumns, kAxpy, kPanels };

  // Some consecutive rows of a tile: strip `turn` of `turns`.
  struct Strip {
    llvm::Value* first;
    llvm::Value* count;
    llvm::Value* turn;
    llvm::Value* turns;
  };

  Form FormOf(tile::Value right, const Scheme& scheme, const std::optional<Weights>& weights);
  std::optional<Weights> StoredByRows(tile::Value right);
  void WriteDots(const tile::op::Mma& mma, const Scheme& scheme, const Weights& weights);
  void WriteAxpy(const tile::op::Mma& mma, Rows weights);
  void WriteColumns(const tile::op::Mma& mma, const Scheme& scheme, const Weights& weights,
                    bool wide, bool overwrites);
  void WritePanels(const tile::op::Mma& mma, const Scheme& scheme,
                   const std::optional<Weights>& weights, bool overwrites);

  // The whole left operand in scratch, converted once for all the matmuls that share it.
  Rows Converted(tile::Value left, const Scheme& scheme, const LeftLayout& layout);
  // Its rows where they lie, if they need no converting.
  std::optional<Rows> InPlace(tile::Value left, const Scheme& scheme, int parts = 1);

  // Cuts the rows into as few strips of at most `height` as will do, all of nearly one height.
  void ForEachStrip(tile::Index rows, int height, absl::FunctionRef<void(const Strip&)> body);
  // Calls `call(n)` in a branch for each height n that a strip can have.
  void ForHeight(tile::Index rows, int height, const Strip& strip,
                 absl::FunctionRef<void(int)> call);

  Frame& frame_;
  Emitter& e_;
  std::map<std::tuple<tile::Value, std::string, int>, Rows> converted_;
};

}  // namespace tilejit::cpu
