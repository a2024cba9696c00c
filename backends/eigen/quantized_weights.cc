#include "backends/eigen/quantized_weights.h"

#include <algorithm>
#include <cstring>

#include "backends/eigen/elementwise.h"
#include "ir/types/dim.h"

namespace tilejit::eigen {
namespace {

constexpr int64_t kRunGroups = QuantizedRun::kMostValues / ir::kLeastScaleGroup;
// No format takes more than a byte and a sixteenth for a value.
constexpr int64_t kRunBytes = 2 * QuantizedRun::kMostValues;

int64_t RowsPerMatrix(const Tensor& tensor) {
  return tensor.rank() > 1 ? tensor.sizes[tensor.rank() - 2] : 1;
}

}  // namespace

QuantizedWeights::QuantizedWeights(const ir::Node& node, absl::Span<const Tensor> operands) {
  const auto* matmul = node.As<ir::primitive::Matmul>();
  quantization_ =
      matmul ? *matmul->quantization : node.As<ir::primitive::Dequantize>()->quantization;
  plan_ = &DecodePlan::For(quantization_.format);
  const auto find = [&](ir::NodeId id) {
    return &operands[std::ranges::find(node.operands, id) - node.operands.begin()];
  };
  const ir::WeightOperands named(node);
  bytes_ = find(named.w);
  if (named.scales) scales_ = find(*named.scales);
  if (named.zeros) zeros_ = find(*named.zeros);
  if (matmul && matmul->packing) {
    packing_ = matmul->packing;
    panel_order_.emplace(packing_, quantization_.format);
  }
}

void QuantizedWeights::Decode(const Machine& machine, int64_t matrix, int64_t row, int64_t first,
                              int64_t count, float* out) const {
  float scales[kRunGroups], zeros[kRunGroups];
  if (scales_)
    ReadFactors(machine, *scales_, quantization_.scale_type, matrix, row, first, count, scales);
  if (zeros_) ReadFactors(machine, *zeros_, zeros_->dtype, matrix, row, first, count, zeros);

  const auto bytes_of = [&](int64_t values) {
    return values / plan_->format->block_values * plan_->format->block_bytes;
  };
  const int64_t within = packing_ ? row % packing_.rows : 0, begin = bytes_of(first);
  const auto* start = reinterpret_cast<const uint8_t*>(
      bytes_->At(bytes_->RowStart(matrix * RowsPerMatrix(*bytes_) + row - within)));
  uint8_t unpacked[kRunBytes];
  if (packing_) {
    panel_order_->ForEachRun(within, begin, bytes_of(first + count),
                             [&](int64_t in_panel, int64_t in_row, size_t size) {
                               std::memcpy(&unpacked[in_row - begin], start + in_panel, size);
                             });
  }
  machine.kernels().dequantize({plan_, packing_ ? unpacked : start + begin, count,
                                scales_ ? scales : nullptr, zeros_ ? zeros : nullptr},
                               out);
}

// One for each kLeastScaleGroup values of the run.
void QuantizedWeights::ReadFactors(const Machine& machine, const Tensor& factors, ir::DType dtype,
                                   int64_t matrix, int64_t row, int64_t first, int64_t count,
                                   float* out) const {
  const int64_t depth = quantization_.scale_depth;
  const int64_t own_row = matrix * RowsPerMatrix(factors) + row / quantization_.scale_rows;
  const int64_t blocks = ir::CeilDiv(first + count, depth) - first / depth;
  alignas(float) std::byte gathered[kRunGroups * sizeof(float)];
  const std::byte* const stored =
      machine.Read(Line::OfRow(factors, own_row, first / depth, blocks), gathered);

  float floats[kRunGroups];
  if (ir::IsQuantized(dtype)) {
    const std::vector<float>& values = DecodePlan::For(dtype).values;
    std::transform(stored, stored + blocks, floats,
                   [&](std::byte byte) { return values[static_cast<uint8_t>(byte)]; });
  } else {
    machine.kernels().cast(dtype, stored, ir::DType::kF32, floats, blocks);
  }
  for (int64_t value = first % depth, block = 0; count > 0; count -= ir::kLeastScaleGroup) {
    *out++ = floats[block];
    if ((value += ir::kLeastScaleGroup) == depth) value = 0, ++block;
  }
}

void Dequantize(Machine& machine, const ir::Node& node, absl::Span<const Tensor> operands,
                const Tensor& out) {
  const QuantizedWeights weights(node, operands);
  const int64_t rows = RowsPerMatrix(out), width = out.width();
  machine.ForEach(out.rows(), width, 0, [&](int64_t row, std::byte* /*scratch*/) {
    for (int64_t first = 0; first < width; first += QuantizedWeights::kLongestRun) {
      weights.Decode(machine, row / rows, row % rows, first,
                     std::min(QuantizedWeights::kLongestRun, width - first),
                     out.elements<float>() + row * width + first);
    }
  });
}

Tensor QuantizeGroups(Machine& machine, const Tensor& x, int group) {
  const Tensor floats = Densify(machine, x, ir::DType::kF32);
  Tensor out = Tensor::Allocate(ir::DType::kF32, x.sizes);
  machine.ForEach(x.rows(), x.width(), 0, [&](int64_t row, std::byte* /*scratch*/) {
    const int64_t first = row * x.width();
    machine.kernels().quantize_groups(floats.elements<float>() + first,
                                      out.elements<float>() + first, x.width(), group);
  });
  return out;
}

}  // namespace tilejit::eigen
