#include <algorithm>
#include <new>

#include "Eigen/Core"

#include "backends/eigen/kernels/loops.h"

namespace tilejit::eigen::loops {
namespace {

template <int kOrder>
using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, kOrder>;
using Stride = Eigen::OuterStride<>;

// Computes the transposed matmul. That makes w Eigen's left operand, whose rows fill the vector
// lanes: there are plenty of those even when the tokens are few.
template <int kWeightOrder>
void MultiplyFloats(const BlockMatmul& block, bool row_by_row) {
  const auto w = Matrix<kWeightOrder>::Map(static_cast<const float*>(block.w), block.columns,
                                           block.depth, Stride(block.w_stride));
  const auto x = Matrix<Eigen::ColMajor>::Map(static_cast<const float*>(block.x), block.depth,
                                              block.rows, Stride(block.x_stride));
  auto out = Matrix<Eigen::ColMajor>::Map(static_cast<float*>(block.out), block.columns, block.rows,
                                          Stride(block.out_stride));
  if (!row_by_row) {
    out.noalias() += w * x;
    return;
  }
  for (int64_t row = 0; row < block.rows; ++row) {
    // Eigen takes a one-row w for a dot product, whose order of sums depends on x's address.
    if (block.columns == 1) {
      double sum = 0;
      for (int64_t k = 0; k < block.depth; ++k) sum += double{w(0, k)} * x(k, row);
      out(0, row) += static_cast<float>(sum);
    } else {
      out.col(row).noalias() += w * x.col(row);
    }
  }
}

// Eigen has no widening integer matmul. The compiler turns these sums into one.
template <typename T>
void MultiplyIntegers(const BlockMatmul& block) {
  constexpr int kColumns = 4;
  for (int64_t row = 0; row < block.rows; ++row) {
    const T* const x = static_cast<const T*>(block.x) + row * block.x_stride;
    int32_t* const out = static_cast<int32_t*>(block.out) + row * block.out_stride;
    for (int64_t first = 0; first < block.columns; first += kColumns) {
      const int64_t live = std::min<int64_t>(kColumns, block.columns - first);
      const T* w[kColumns];
      for (int64_t j = 0; j < kColumns; ++j) {
        w[j] = static_cast<const T*>(block.w) + (first + std::min(j, live - 1)) * block.w_stride;
      }
      int32_t sums[kColumns] = {};
      for (int64_t k = 0; k < block.depth; ++k) {
        for (int j = 0; j < kColumns; ++j) sums[j] += x[k] * w[j][k];
      }
      for (int64_t j = 0; j < live; ++j) out[first + j] += sums[j];
    }
  }
}

}  // namespace

bool Multiply(ir::DType dtype, const BlockMatmul& block, bool row_by_row) try {
  if (dtype == ir::DType::kI16) {
    MultiplyIntegers<int16_t>(block);
  } else if (dtype == ir::DType::kI32) {
    MultiplyIntegers<int32_t>(block);
  } else if (block.w_transposed) {
    MultiplyFloats<Eigen::ColMajor>(block, row_by_row);
  } else {
    MultiplyFloats<Eigen::RowMajor>(block, row_by_row);
  }
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

}  // namespace tilejit::eigen::loops
