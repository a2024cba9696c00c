#include "backends/eigen/quantized_weights.h"

#include <algorithm>

#include "backends/eigen/elementwise.h"
#include "ir/types/dim.h"

namespace tilejit::eigen {
namespace {

constexpr int64_t kRunGroups = QuantizedRun::kMostGroups;

int64_t RowsPerMatrix(const Tensor& tensor) { return tensor.sizes[tensor.rank() - 2]; }

}  // namespace

QuantizedWeights::QuantizedWeights(const ir::primitive::Matmul::Quantization& quantization,
                                   const Tensor& bytes, const Tensor* scales)
    : quantization_(quantization),
      format_(ir::FindWeightFormat(quantization.format)),
      bytes_(bytes),
      scales_(scales) {}

void QuantizedWeights::Decode(const Machine& machine, int64_t matrix, int64_t row, int64_t first,
                              int64_t count, float* out) const {
  float group_scales[kRunGroups];
  if (scales_) ReadGroupScales(machine, matrix, row, first, count, group_scales);
  const std::byte* const start = bytes_.At(bytes_.RowStart(matrix * RowsPerMatrix(bytes_) + row));
  machine.kernels().decode({format_, start, first, count, scales_ ? group_scales : nullptr}, out);
}

void QuantizedWeights::ReadGroupScales(const Machine& machine, int64_t matrix, int64_t row,
                                       int64_t first, int64_t count, float* out) const {
  const int64_t depth = quantization_.scale_depth;
  const int64_t scale_row = matrix * RowsPerMatrix(*scales_) + row / quantization_.scale_rows;
  const int64_t blocks = ir::CeilDiv(first + count, depth) - first / depth;
  alignas(float) std::byte gathered[kRunGroups * sizeof(float)];
  const std::byte* const stored =
      machine.Read(Line::OfRow(*scales_, scale_row, first / depth, blocks), gathered);

  float scales[kRunGroups];
  if (ir::IsFloat(scales_->dtype)) {
    machine.kernels().cast(scales_->dtype, stored, ir::DType::kF32, scales, blocks);
  } else {
    std::transform(stored, stored + blocks, scales,
                   [](std::byte byte) { return FromE8M0(static_cast<uint8_t>(byte)); });
  }
  for (int64_t value = first % depth, block = 0; count > 0; count -= ir::kGroupValues) {
    *out++ = scales[block];
    if ((value += ir::kGroupValues) == depth) value = 0, ++block;
  }
}

Tensor QuantizeGroups(Machine& machine, const Tensor& x) {
  const Tensor floats = Densify(machine, x, ir::DType::kF32);
  Tensor out = Tensor::Allocate(ir::DType::kF32, x.sizes);
  machine.ForEach(x.rows(), x.width(), 0, [&](int64_t row, std::byte* /*scratch*/) {
    const int64_t first = row * x.width();
    machine.kernels().quantize_groups(floats.elements<float>() + first,
                                      out.elements<float>() + first, x.width());
  });
  return out;
}

}  // namespace tilejit::eigen
