#pragma once

#include <cstdint>

#include "backends/eigen/machine.h"
#include "backends/eigen/tensor.h"
#include "ir/graph/primitives.h"

namespace tilejit::eigen {

// The weights of a product in a coded type, with their separate scales if they have any.
class CodedWeights {
 public:
  // The most values that one Decode gives.
  static constexpr int64_t kLongestRun = int64_t{CodedRun::kMostGroups} * ir::kGroupValues;

  CodedWeights(const ir::primitive::Matmul::Coding& coding, const Tensor& bytes,
               const Tensor* scales);

  // Whole blocks of one row, from value `first` on. `matrix` is 0 unless the product is grouped.
  void Decode(const Machine& machine, int64_t matrix, int64_t row, int64_t first, int64_t count,
              float* out) const;

 private:
  void ReadGroupScales(const Machine& machine, int64_t matrix, int64_t row, int64_t first,
                       int64_t count, float* out) const;

  const ir::primitive::Matmul::Coding coding_;
  const ir::WeightFormat* const format_;
  const Tensor& bytes_;
  const Tensor* const scales_;
};

// `x` as f32, with each group of values replaced by its codes times their scale.
Tensor QuantizeGroups(Machine& machine, const Tensor& x);

}  // namespace tilejit::eigen
