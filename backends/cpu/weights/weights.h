#pragma once

#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "backends/cpu/emit/frame.h"
#include "ir/formats/weight_format.h"

namespace tilejit::cpu {

// A tile of a [N, K] weight, where it lies. A row here is one of N, and so a column of a matmul.
struct Weights {
  // Separate scales, or zero points: one for each block of the weight.
  struct Factors {
    ir::DType dtype;
    Rows rows;
    llvm::Value* step;  // Bytes from one block's to the next along K.
  };
  struct Blocks {
    Factors scales;
    std::optional<Factors> zeros;
    int64_t rows;
    int64_t depth;
    llvm::Value* first_row;  // Where the tile starts in the whole weight.
    llvm::Value* first_depth;
  };

  // The load is of a right tile whose columns are adjacent, or has a format.
  static Weights Of(Frame& frame, const tile::op::Load& load);

  Weights Part(Emitter& e, llvm::Value* first_row, llvm::Value* row_count) const;
  // For a microkernel that takes it: its run-time values, and the rest as part of a name.
  std::vector<llvm::Value**> Fields();
  std::string Name() const;

  Rows rows;
  llvm::Value* count;
  llvm::Value* depth;
  bool packed = false;  // In panels of as many rows as a vector has lanes.
  std::optional<Blocks> blocks;
  // Where those of each vector of rows that a microkernel reads are staged: see staged_factors.h.
  std::optional<Rows> staged;
};

// The type in which separate factors are loaded, and those bits as f32.
inline ir::DType FactorBits(ir::DType dtype) { return IsQuantized(dtype) ? ir::DType::kU8 : dtype; }
llvm::Value* FactorsToFloats(Emitter& e, ir::DType dtype, llvm::Value* bits);

// How many consecutive values of a row share their factors, up to an activation group.
inline int GroupValues(const ir::WeightFormat& format, const Weights& weights) {
  return weights.blocks ? std::gcd<int64_t>(weights.blocks->depth, ir::kActivationGroup)
                        : format.GroupValues();
}

// value = code * scale - minimum, or (code - zero) * scale. Those that a format lacks are null.
struct ScaleFactors {
  // From f32 codes.
  llvm::Value* Apply(Emitter& e, llvm::Value* codes) const;
  llvm::Value* ScaleOrOne(Emitter& e, int lanes) const {
    return scale ? scale : llvm::ConstantFP::get(e.VectorOf(ir::DType::kF32, lanes), 1);
  }
  // What to take from code * scale.
  llvm::Value* Offset(Emitter& e) const { return zero ? e.CreateFMul(zero, scale) : minimum; }

  llvm::Value* scale = nullptr;
  llvm::Value* minimum = nullptr;
  llvm::Value* zero = nullptr;
};

// The rows of Weights that a vector's lanes read. Past the last row, that one stands in.
class WeightRows {
 public:
  // `weights` must outlive this object. If its factors are staged, these are vector number `run`.
  WeightRows(Emitter& e, const Weights& weights, llvm::Value* first, int count, int run = 0);
  // Each of `rows` takes `parts` lanes, which start at its consecutive units of `format`.
  WeightRows(Emitter& e, const Weights& weights, const LlvmValues& rows, int parts,
             const ir::WeightFormat& format);

  int parts() const { return parts_; }
  const Weights& weights() const { return weights_; }
  const LlvmValues& starts() const { return starts_; }
  const LlvmValues& scales() const { return scales_; }
  const LlvmValues& zeros() const { return zeros_; }
  // The separate scales and zero points of the value at `depth`, counted from each lane's start.
  ScaleFactors SeparateFactors(llvm::Value* depth) const;

 private:
  void AddRow(llvm::Value* row, int unit_bytes);

  Emitter& e_;
  const Weights& weights_;
  int parts_ = 1;
  int run_ = 0;
  LlvmValues starts_;
  LlvmValues scales_;
  LlvmValues zeros_;
};

}  // namespace tilejit::cpu
