#pragma once

#include <cstdint>

#include "backends/eigen/machine.h"
#include "backends/eigen/tensor.h"
#include "ir/graph/primitives.h"

namespace tilejit::eigen {

// The weights of a matmul in a quantized type, with their separate scales if they have any.
class QuantizedWeights {
 public:
  // The most values that one Decode gives.
  static constexpr int64_t kLongestRun = int64_t{QuantizedRun::kMostGroups} * ir::kGroupValues;

  QuantizedWeights(const ir::primitive::Matmul::Quantization& quantization, const Tensor& bytes,
                   const Tensor* scales);

  // Whole blocks of one row, from value `first` on. `matrix` is 0 unless the matmul is grouped.
  void Decode(const Machine& machine, int64_t matrix, int64_t row, int64_t first, int64_t count,
              float* out) const;

 private:
  void ReadGroupScales(const Machine& machine, int64_t matrix, int64_t row, int64_t first,
                       int64_t count, float* out) const;

  const ir::primitive::Matmul::Quantization quantization_;
  const ir::WeightFormat* const format_;
  const Tensor& bytes_;
  const Tensor* const scales_;
};

// `x` as f32, with each group of values replaced by its codes times their scale.
Tensor QuantizeGroups(Machine& machine, const Tensor& x);

}  // namespace tilejit::eigen
