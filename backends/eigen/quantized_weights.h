#pragma once

#include <cstdint>
#include <optional>

#include "absl/types/span.h"

#include "backends/eigen/machine.h"
#include "backends/eigen/tensor.h"
#include "ir/graph/primitives.h"

namespace tilejit::eigen {

// The bytes of a quantized weight, with its separate scales and zero points if it has any.
class QuantizedWeights {
 public:
  // The most values that one Decode gives.
  static constexpr int64_t kLongestRun = QuantizedRun::kMostValues;

  // `operands` are those of `node`, a Dequantize or a quantized Matmul, and must outlive this
  // object.
  QuantizedWeights(const ir::Node& node, absl::Span<const Tensor> operands);

  // Whole blocks of one row, from value `first` on. Matrices count in row-major order.
  void Decode(const Machine& machine, int64_t matrix, int64_t row, int64_t first, int64_t count,
              float* out) const;

 private:
  void ReadFactors(const Machine& machine, const Tensor& factors, ir::DType dtype, int64_t matrix,
                   int64_t row, int64_t first, int64_t count, float* out) const;

  ir::Quantization quantization_;
  const DecodePlan* plan_;
  const Tensor* bytes_;
  const Tensor* scales_ = nullptr;
  const Tensor* zeros_ = nullptr;
  ir::Packing packing_;
  std::optional<ir::PanelOrder> panel_order_;
};

void Dequantize(Machine& machine, const ir::Node& node, absl::Span<const Tensor> operands,
                const Tensor& out);

// `x` as f32, with each group of values replaced by its codes times their scale.
Tensor QuantizeGroups(Machine& machine, const Tensor& x, int group);

}  // namespace tilejit::eigen
