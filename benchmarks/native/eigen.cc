// Eigen, built for this processor and threaded by hand.
#include <cmath>

#include "benchmarks/native/rows.h"
#include "benchmarks/native/sgemm_layers.h"

namespace bench {
namespace {

void RmsNorm(const Row& row) {
  Floats sum(row.sum, row.width);
  sum = Floats(row.x, row.width) + Floats(row.residual, row.width);
  const float scale = 1 / std::sqrt(sum.square().mean() + 1e-6f);
  Floats(row.y, row.width) = sum * scale * Floats(row.gamma, row.width);
}

void Softmax(const Row& row) {
  Floats x(row.x, row.width), y(row.y, row.width);
  y = (x - x.maxCoeff()).exp();
  y *= 1 / y.sum();
}

}  // namespace

void Sgemm(const float* x, const float* w, int64_t rows, int64_t columns, int64_t depth, float* out,
           int64_t out_stride) {
  const auto weights = Eigen::MatrixXf::Map(w, depth, columns).transpose();
  const auto in = Eigen::MatrixXf::Map(x, depth, rows);
  auto result = Eigen::MatrixXf::Map(out, columns, rows, Eigen::OuterStride<>(out_stride));
  // Packing the weights does not pay for so few rows.
  if (rows < 4) {
    for (int64_t row = 0; row < rows; ++row) result.col(row).noalias() = weights * in.col(row);
  } else {
    result.noalias() = weights * in;
  }
}

std::unique_ptr<Contender> MakeContender(const Layer& layer) {
  if (layer.op == Op::kExperts) return std::make_unique<SgemmExperts>(layer);
  if (layer.op == Op::kLinear) return std::make_unique<SgemmLinear>(layer);
  return std::make_unique<RowLoop>(layer, layer.op == Op::kRmsNorm ? RmsNorm : Softmax);
}

std::string Version() {
  return std::to_string(EIGEN_WORLD_VERSION) + "." + std::to_string(EIGEN_MAJOR_VERSION) + "." +
         std::to_string(EIGEN_MINOR_VERSION);
}

}  // namespace bench
